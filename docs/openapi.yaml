openapi: 3.0.3
info:
  title: The API of wick-vmm
  version: 0.2.0
  license: {name: Apache-2.0}
  description: |
    wick-vmm runs one microVM, and serves this HTTP API on a Unix socket. `x-phase` says when it
    accepts an operation:

    - `any`: always.
    - `before-start`: until the microVM has started or been loaded from a snapshot.
    - `before-boot`: like `before-start`, but the monitor then refuses to load a snapshot.
    - `before-set-up`: until the first `before-boot` operation.
    - `after-start`: while the microVM is running or paused.

    `x-wick` marks Wick's additions to Firecracker's API. Each `maxLength` counts bytes.

paths:
  /:
    get:
      operationId: getInstance
      summary: Describe the microVM
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Instance'}}}
        '400': {$ref: '#/components/responses/Refused'}
  /version:
    get:
      operationId: getVersion
      summary: Get the Firecracker API level
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Version'}}}
        '400': {$ref: '#/components/responses/Refused'}
  /vm/config:
    get:
      operationId: getConfig
      summary: Get the configuration, structured like a config file
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Config'}}}
        '400': {$ref: '#/components/responses/Refused'}
  /machine-config:
    get:
      operationId: getMachine
      summary: Describe the vCPUs and RAM
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Machine'}}}
        '400': {$ref: '#/components/responses/Refused'}
    put:
      operationId: putMachine
      summary: Set the vCPUs and RAM. Omitted fields return to their defaults
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Machine'}}}
      responses: &done
        '204': {$ref: '#/components/responses/Done'}
        '400': {$ref: '#/components/responses/Refused'}
    patch:
      operationId: patchMachine
      summary: Change one or more fields of the machine configuration
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/MachinePatch'}}}
      responses: *done
  /cpu-config:
    put:
      operationId: putCpuTemplate
      summary: Set a custom CPU template
      x-phase: before-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/CpuTemplate'}}}
      responses: *done
  /boot-source:
    put:
      operationId: putBootSource
      summary: Set the kernel, initrd and command line
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/BootSource'}}}
      responses: *done
  /drives/{id}:
    parameters: [{$ref: '#/components/parameters/Id'}]
    put:
      operationId: putDrive
      summary: Add or replace a drive
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Drive'}}}
      responses: *done
    patch:
      operationId: patchDrive
      summary: Swap a drive's file, or change its rate limits
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/DrivePatch'}}}
      responses: *done
  /network-interfaces/{id}:
    parameters: [{$ref: '#/components/parameters/Id'}]
    put:
      operationId: putInterface
      summary: Add or replace a network interface
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Interface'}}}
      responses: *done
    patch:
      operationId: patchInterface
      summary: Change a network interface's rate limits
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/InterfacePatch'}}}
      responses: *done
  /pmem/{id}:
    parameters: [{$ref: '#/components/parameters/Id'}]
    put:
      operationId: putPmem
      summary: Add or replace a pmem device
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Pmem'}}}
      responses: *done
    patch:
      operationId: patchPmem
      summary: Change a pmem device's rate limits
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/PmemPatch'}}}
      responses: *done
  /vsock:
    put:
      operationId: putVsock
      summary: Set the vsock device
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Vsock'}}}
      responses: *done
  /entropy:
    put:
      operationId: putEntropy
      summary: Set the entropy device
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Entropy'}}}
      responses: *done
  /fs:
    put:
      operationId: putFs
      summary: Set the virtio-fs device
      x-phase: before-boot
      x-wick: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Fs'}}}
      responses: *done
    patch:
      operationId: patchFs
      summary: Connect the virtio-fs device to a server, in place of any earlier one
      x-phase: after-start
      x-wick: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/FsPatch'}}}
      responses: *done
  /balloon:
    get:
      operationId: getBalloon
      summary: Describe the balloon
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Balloon'}}}
        '400': {$ref: '#/components/responses/Refused'}
    put:
      operationId: putBalloon
      summary: Set the balloon device
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Balloon'}}}
      responses: *done
    patch:
      operationId: patchBalloon
      summary: Resize the balloon, once the guest's driver is up
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/BalloonPatch'}}}
      responses: *done
  /balloon/statistics:
    get:
      operationId: getBalloonStatistics
      summary: Get the guest's latest memory statistics
      x-phase: after-start
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/BalloonStatistics'}}}
        '400': {$ref: '#/components/responses/Refused'}
    patch:
      operationId: patchBalloonStatistics
      summary: Change the polling interval. This cannot turn statistics on or off
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/BalloonStatisticsPatch'}}}
      responses: *done
  /balloon/hinting/start:
    patch:
      operationId: startHinting
      summary: Ask the guest to hint its free pages
      x-phase: after-start
      requestBody:
        content: {application/json: {schema: {$ref: '#/components/schemas/HintingStart'}}}
      responses: *done
  /balloon/hinting/stop:
    patch:
      operationId: stopHinting
      summary: Let the guest use its hinted pages again
      x-phase: after-start
      responses: *done
  /balloon/hinting/status:
    get:
      operationId: getHintingStatus
      summary: Get the latest hinting commands of the host and the guest
      x-phase: after-start
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/HintingStatus'}}}
        '400': {$ref: '#/components/responses/Refused'}
  /serial:
    put:
      operationId: putSerial
      summary: Redirect or rate-limit the console's output
      x-phase: before-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Serial'}}}
      responses: *done
  /logger:
    put:
      operationId: putLogger
      summary: Set up the log. Omitted fields keep their values, except level
      x-phase: before-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Logger'}}}
      responses: *done
  /metrics:
    put:
      operationId: putMetrics
      summary: Set up the metrics. Only the first set-up is accepted
      x-phase: before-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Metrics'}}}
      responses: *done
  /mmds/config:
    put:
      operationId: putMmdsConfig
      summary: Configure the metadata service that the guest reads
      x-phase: before-boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/MmdsConfig'}}}
      responses: *done
  /mmds:
    get:
      operationId: getMetadata
      summary: Get the metadata
      x-phase: any
      responses:
        '200':
          description: Success
          content: {application/json: {schema: {$ref: '#/components/schemas/Metadata'}}}
        '400': {$ref: '#/components/responses/Refused'}
    put:
      operationId: putMetadata
      summary: Replace the metadata
      x-phase: any
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Metadata'}}}
      responses: &stored
        '204': {$ref: '#/components/responses/Done'}
        '400': {$ref: '#/components/responses/Refused'}
        '413': {$ref: '#/components/responses/TooLarge'}
    patch:
      operationId: patchMetadata
      summary: Apply a merge patch (RFC 7396) to the metadata
      x-phase: any
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Metadata'}}}
      responses: *stored
  /actions:
    put:
      operationId: takeAction
      summary: Start the microVM or, once it has started, flush the metrics or press Ctrl-Alt-Del
      x-phase: any
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Action'}}}
      responses: *done
  /vm:
    patch:
      operationId: patchVm
      summary: Pause or resume the microVM
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/VmPatch'}}}
      responses: *done
  /snapshot/create:
    put:
      operationId: createSnapshot
      summary: Save a snapshot of a paused microVM
      x-phase: after-start
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/SnapshotCreate'}}}
      responses: *done
  /snapshot/fork:
    put:
      operationId: forkSnapshot
      summary: Save a snapshot of a running microVM, which pauses briefly and keeps running
      x-phase: after-start
      x-wick: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/SnapshotFork'}}}
      responses:
        '200':
          description: Success. paused_us is how long the guest was paused
          content:
            application/json:
              schema: {type: object, properties: {paused_us: {$ref: '#/components/schemas/U63'}}}
        '400': {$ref: '#/components/responses/Refused'}
  /snapshot/working-set:
    put:
      operationId: writeWorkingSet
      summary: Save the list of pages that the guest has touched since it was loaded
      x-phase: after-start
      x-wick: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/WorkingSet'}}}
      responses: *done
  /snapshot/prepare:
    put:
      operationId: prepareSnapshot
      summary: Create the VM and its threads ahead of a snapshot load
      x-phase: before-set-up
      x-wick: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/SnapshotPrepare'}}}
      responses: *done
  /snapshot/load:
    put:
      operationId: loadSnapshot
      summary: Restore a microVM. A failure after the body has been validated ends the process
      x-phase: before-set-up
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/SnapshotLoad'}}}
      responses: *done

components:
  parameters:
    Id:
      name: id
      in: path
      required: true
      description: Must match the id in the body
      schema: {type: string, pattern: '^[A-Za-z0-9_]+$', maxLength: 255}

  responses:
    Done:
      description: Success, with no body
      headers:
        Deprecation:
          description: Present if the request used a deprecated feature
          schema: {type: string, enum: ['true']}
    Refused:
      description: The request was invalid, or failed
      content: {application/json: {schema: {$ref: '#/components/schemas/Fault'}}}
    TooLarge:
      description: The metadata would exceed --mmds-size-limit, so it was not changed
      content: {application/json: {schema: {$ref: '#/components/schemas/Fault'}}}

  schemas:
    Path:
      description: A path, or fd:N for the Nth file descriptor sent with the request, counted from 0
      type: string
      maxLength: 4095
    OptionalPath: {type: string, maxLength: 4095, nullable: true}
    Name: {type: string, maxLength: 255}
    OptionalName: {type: string, maxLength: 255, nullable: true}
    U32: {type: integer, format: int64, minimum: 0, maximum: 4294967295}
    U63: {type: integer, format: int64, minimum: 0, maximum: 9223372036854775807}

    Fault:
      type: object
      additionalProperties: false
      properties:
        fault_message: {type: string}
        fault_code:
          description: Why a snapshot could not be prepared or loaded
          x-wick: true
          type: string
          enum: [corrupt, incompatible, host]
        error: {type: string, description: Replaces fault_message for malformed HTTP}
    Instance:
      type: object
      additionalProperties: false
      required: [id, state, vmm_version, app_name, wick_version]
      properties:
        id: {type: string}
        state: {type: string, enum: [Not started, Running, Paused]}
        vmm_version: {type: string, description: The Firecracker API level}
        app_name: {type: string, enum: [Firecracker]}
        wick_version: {type: string, x-wick: true}
    Version:
      type: object
      additionalProperties: false
      required: [firecracker_version]
      properties:
        firecracker_version: {type: string}
    Config:
      type: object
      additionalProperties: false
      properties:
        machine-config: {$ref: '#/components/schemas/Machine'}
        boot-source: {$ref: '#/components/schemas/BootSource'}
        drives: {type: array, items: {$ref: '#/components/schemas/Drive'}}
        network-interfaces: {type: array, items: {$ref: '#/components/schemas/Interface'}}
        pmem: {type: array, items: {$ref: '#/components/schemas/Pmem'}}
        vsock: {oneOf: [{$ref: '#/components/schemas/Vsock'}, {$ref: '#/components/schemas/Unset'}]}
        entropy: {oneOf: [{$ref: '#/components/schemas/Entropy'}, {$ref: '#/components/schemas/Unset'}]}
        fs: {$ref: '#/components/schemas/Fs'}
        balloon: {oneOf: [{$ref: '#/components/schemas/Balloon'}, {$ref: '#/components/schemas/Unset'}]}
        mmds-config: {oneOf: [{$ref: '#/components/schemas/MmdsConfig'}, {$ref: '#/components/schemas/Unset'}]}
        cpu-config: {$ref: '#/components/schemas/Unset'}
        logger: {$ref: '#/components/schemas/Unset'}
        metrics: {$ref: '#/components/schemas/Unset'}
        memory-hotplug: {$ref: '#/components/schemas/Unset'}
    Unset: {type: object, nullable: true, enum: [null]}

    Machine:
      type: object
      additionalProperties: false
      required: [vcpu_count, mem_size_mib]
      properties:
        vcpu_count: {type: integer, minimum: 1, maximum: 32, description: 'With smt, must be 1 or even'}
        mem_size_mib: {type: integer, minimum: 1, maximum: 1048576, description: Must be even with huge pages}
        smt: {type: boolean, default: false}
        track_dirty_pages: {type: boolean, default: false}
        huge_pages: {type: string, enum: [None, Transparent, 2M], default: None}
        cpu_template:
          description: The value None removes a custom CPU template
          deprecated: true
          type: string
          nullable: true
          enum: [None, null]
    MachinePatch:
      type: object
      additionalProperties: false
      properties:
        vcpu_count: {type: integer, nullable: true, minimum: 1, maximum: 32}
        mem_size_mib: {type: integer, nullable: true, minimum: 1, maximum: 1048576}
        smt: {type: boolean, nullable: true}
        track_dirty_pages: {type: boolean, nullable: true}
        huge_pages: {type: string, nullable: true, enum: [None, Transparent, 2M, null]}
        cpu_template: {type: string, nullable: true, enum: [None, null], deprecated: true}
    CpuTemplate:
      description: x86-64 takes cpuid_modifiers and msr_modifiers. aarch64 takes reg_modifiers and vcpu_features
      type: object
      additionalProperties: false
      properties:
        kvm_capabilities:
          description: The decimal numbers of KVM capabilities that the host must have
          type: array
          maxItems: 256
          items: {type: string, maxLength: 4095}
        baseline:
          description: On x86-64, a named CPU to which the guest is held before the modifiers apply
          type: string
          enum: [host, x86-64-v3, x86-64-v4]
        cpuid_modifiers: {type: array, maxItems: 256, items: {$ref: '#/components/schemas/CpuidLeaf'}}
        msr_modifiers: {type: array, maxItems: 64, items: {$ref: '#/components/schemas/Register'}}
        reg_modifiers: {type: array, maxItems: 256, items: {$ref: '#/components/schemas/Register'}}
        vcpu_features: {type: array, maxItems: 7, items: {$ref: '#/components/schemas/VcpuFeatures'}}
    VcpuFeatures:
      type: object
      required: [index, bitmap]
      properties:
        index: {type: integer, minimum: 0, maximum: 6}
        bitmap: {$ref: '#/components/schemas/Bitmap'}
    CpuidLeaf:
      type: object
      required: [leaf, subleaf, flags, modifiers]
      properties:
        leaf: {$ref: '#/components/schemas/Number'}
        subleaf: {$ref: '#/components/schemas/Number'}
        flags: {$ref: '#/components/schemas/U32'}
        modifiers: {type: array, maxItems: 128, items: {$ref: '#/components/schemas/CpuidRegister'}}
    CpuidRegister:
      type: object
      required: [register, bitmap]
      properties:
        register: {type: string, enum: [eax, ebx, ecx, edx]}
        bitmap: {$ref: '#/components/schemas/Bitmap'}
    Register:
      type: object
      required: [addr, bitmap]
      properties:
        addr: {$ref: '#/components/schemas/Number'}
        bitmap: {$ref: '#/components/schemas/Bitmap'}
    Number: {type: string, maxLength: 255, description: A number that begins with 0x or 0b, example: '0x10a'}
    Bitmap:
      description: Right-aligned bits, each 0, 1 or x for unchanged. Underscores and a leading 0b are ignored
      type: string
      maxLength: 255
    BootSource:
      type: object
      additionalProperties: false
      required: [kernel_image_path]
      properties:
        kernel_image_path: {$ref: '#/components/schemas/Path'}
        initrd_path: {$ref: '#/components/schemas/OptionalPath'}
        boot_args: {type: string, nullable: true, maxLength: 2047}

    Bucket:
      description: A token bucket that gains size tokens every refill_time ms. If either is zero, there is no limit
      nullable: true
      type: object
      required: [size, refill_time]
      properties:
        size: {$ref: '#/components/schemas/U63'}
        one_time_burst:
          type: integer
          format: int64
          nullable: true
          minimum: 0
          maximum: 9223372036854775807
        refill_time: {$ref: '#/components/schemas/U63'}
    RateLimiter:
      description: A PATCH replaces only the buckets that it includes
      nullable: true
      type: object
      additionalProperties: false
      properties:
        bandwidth: {$ref: '#/components/schemas/Bucket'}
        ops: {$ref: '#/components/schemas/Bucket'}
    Layers:
      description: Copy-on-write layers over path_on_host, lowest first. Writes go to the last layer
      x-wick: true
      type: array
      nullable: true
      maxItems: 32
      items: {$ref: '#/components/schemas/Path'}
    Drive:
      type: object
      additionalProperties: false
      required: [drive_id, is_root_device, path_on_host]
      properties:
        drive_id: {$ref: '#/components/schemas/Name'}
        path_on_host: {$ref: '#/components/schemas/Path'}
        is_root_device: {type: boolean}
        is_read_only: {type: boolean, nullable: true, default: false}
        partuuid: {$ref: '#/components/schemas/OptionalName'}
        cache_type: {type: string, enum: [Unsafe, Writeback], default: Unsafe}
        io_engine: {type: string, nullable: true, enum: [Sync, Async, null], default: Sync}
        rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
        layers: {$ref: '#/components/schemas/Layers'}
        size_mib:
          description: The size of a drive with layers. The default is the size of its base image
          x-wick: true
          type: integer
          nullable: true
          minimum: 0
          maximum: 1048576
        reserve_path: {$ref: '#/components/schemas/ReservePath'}
        skip_base_check: {$ref: '#/components/schemas/SkipBaseCheck'}
        socket: {type: string, nullable: true, enum: [null], description: vhost-user is refused}
    DrivePatch:
      type: object
      additionalProperties: false
      required: [drive_id]
      properties:
        drive_id: {$ref: '#/components/schemas/Name'}
        path_on_host: {$ref: '#/components/schemas/OptionalPath'}
        rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
        layers: {$ref: '#/components/schemas/Layers'}
        allowance_mib:
          description: How much more the drive may write once the host's free space is down to the reserve
          x-wick: true
          type: integer
          minimum: 0
          maximum: 1048576
    ReservePath:
      description: A file that says how much disk space the drive must leave free on the host
      x-wick: true
      type: string
      maxLength: 4095
    SkipBaseCheck:
      description: If true, the lowest layer neither records nor checks the content of the base image
      x-wick: true
      type: boolean
      default: false
    Interface:
      type: object
      additionalProperties: false
      required: [iface_id, host_dev_name]
      properties:
        iface_id: {$ref: '#/components/schemas/Name'}
        host_dev_name: {$ref: '#/components/schemas/Tap'}
        guest_mac: {type: string, nullable: true, maxLength: 255, example: '06:00:c0:00:02:02'}
        mtu: {type: integer, nullable: true, minimum: 68, maximum: 65535}
        rx_rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
        tx_rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
    Tap: {type: string, maxLength: 255, description: 'A TAP device name of 1 to 15 bytes, or fd:N'}
    InterfacePatch:
      type: object
      additionalProperties: false
      required: [iface_id]
      properties:
        iface_id: {$ref: '#/components/schemas/Name'}
        rx_rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
        tx_rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
    Pmem:
      type: object
      additionalProperties: false
      required: [id, path_on_host]
      properties:
        id: {$ref: '#/components/schemas/Name'}
        path_on_host: {$ref: '#/components/schemas/Path'}
        root_device: {type: boolean, default: false}
        read_only: {type: boolean, default: false}
        rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
    PmemPatch:
      type: object
      additionalProperties: false
      required: [id]
      properties:
        id: {$ref: '#/components/schemas/Name'}
        rate_limiter: {$ref: '#/components/schemas/RateLimiter'}
    Vsock:
      type: object
      additionalProperties: false
      required: [guest_cid, uds_path]
      properties:
        guest_cid: {$ref: '#/components/schemas/U32'}
        uds_path: {$ref: '#/components/schemas/Path'}
        calls_to: {type: string, maxLength: 4095, x-wick: true}
        vsock_id: {type: string, nullable: true, maxLength: 255, deprecated: true}
    Fs:
      x-wick: true
      type: object
      additionalProperties: false
      required: [tag]
      properties:
        tag: {description: The name that the guest mounts, type: string, maxLength: 36}
    FsPatch:
      x-wick: true
      type: object
      additionalProperties: false
      required: [socket]
      properties:
        socket: {description: 'A connected stream socket, passed as fd:N', type: string, maxLength: 4095}
    Entropy:
      type: object
      additionalProperties: false
      properties:
        rate_limiter: {$ref: '#/components/schemas/RateLimiter'}

    Balloon:
      type: object
      additionalProperties: false
      required: [amount_mib, deflate_on_oom]
      properties:
        amount_mib: {$ref: '#/components/schemas/U32'}
        deflate_on_oom: {type: boolean}
        stats_polling_interval_s: {type: integer, minimum: 0, maximum: 65535, default: 0}
        free_page_hinting: {type: boolean, default: false}
        free_page_reporting: {type: boolean, default: false}
    BalloonPatch:
      type: object
      additionalProperties: false
      required: [amount_mib]
      properties:
        amount_mib: {$ref: '#/components/schemas/U32'}
    BalloonStatisticsPatch:
      type: object
      additionalProperties: false
      required: [stats_polling_interval_s]
      properties:
        stats_polling_interval_s: {type: integer, minimum: 0, maximum: 65535}
    BalloonStatistics:
      description: An optional field is present if the guest has reported it
      type: object
      additionalProperties: false
      required: [target_pages, actual_pages, target_mib, actual_mib]
      properties:
        target_pages: {$ref: '#/components/schemas/U63'}
        actual_pages: {$ref: '#/components/schemas/U63'}
        target_mib: {$ref: '#/components/schemas/U63'}
        actual_mib: {$ref: '#/components/schemas/U63'}
        swap_in: {$ref: '#/components/schemas/U63'}
        swap_out: {$ref: '#/components/schemas/U63'}
        major_faults: {$ref: '#/components/schemas/U63'}
        minor_faults: {$ref: '#/components/schemas/U63'}
        free_memory: {$ref: '#/components/schemas/U63'}
        total_memory: {$ref: '#/components/schemas/U63'}
        available_memory: {$ref: '#/components/schemas/U63'}
        disk_caches: {$ref: '#/components/schemas/U63'}
        hugetlb_allocations: {$ref: '#/components/schemas/U63'}
        hugetlb_failures: {$ref: '#/components/schemas/U63'}
        oom_kill: {$ref: '#/components/schemas/U63'}
        alloc_stall: {$ref: '#/components/schemas/U63'}
        async_scan: {$ref: '#/components/schemas/U63'}
        direct_scan: {$ref: '#/components/schemas/U63'}
        async_reclaim: {$ref: '#/components/schemas/U63'}
        direct_reclaim: {$ref: '#/components/schemas/U63'}
    HintingStart:
      type: object
      properties:
        acknowledge_on_stop: {type: boolean, default: true}
    HintingStatus:
      type: object
      additionalProperties: false
      required: [host_cmd, guest_cmd]
      properties:
        host_cmd: {$ref: '#/components/schemas/U32'}
        guest_cmd: {type: integer, format: int64, nullable: true}

    Serial:
      type: object
      additionalProperties: false
      properties:
        serial_out_path: {$ref: '#/components/schemas/OptionalPath'}
        rate_limiter: {$ref: '#/components/schemas/Bucket'}
    Logger:
      type: object
      additionalProperties: false
      properties:
        log_path: {$ref: '#/components/schemas/OptionalPath'}
        level:
          description: Off, Error, Warn, Warning, Info, Debug or Trace, in upper or lower case
          type: string
          nullable: true
          maxLength: 16
          default: Info
        show_level: {type: boolean, nullable: true}
        show_log_origin: {type: boolean, nullable: true}
        module: {type: string, nullable: true, maxLength: 127, example: devices/}
    Metrics:
      type: object
      required: [metrics_path]
      properties:
        metrics_path: {$ref: '#/components/schemas/Path'}
        emit_id: {type: boolean, default: false}
        properties:
          description: Copied into each line of metrics. At most 16 KiB
          type: object
          nullable: true
          additionalProperties: {type: string}
    MmdsConfig:
      type: object
      additionalProperties: false
      required: [network_interfaces]
      properties:
        network_interfaces:
          description: The ids of one or more network interfaces
          type: array
          maxItems: 64
          items: {type: string, maxLength: 4095}
        version: {type: string, enum: [V1, V2], default: V1, description: V1 is deprecated}
        ipv4_address:
          description: An address from 169.254.1.0 to 169.254.254.255
          type: string
          nullable: true
          maxLength: 64
          default: 169.254.169.254
        imds_compat: {type: boolean, default: false}
    Metadata: {description: Any JSON value}

    Action:
      type: object
      additionalProperties: false
      required: [action_type]
      properties:
        action_type: {type: string, enum: [InstanceStart, FlushMetrics, SendCtrlAltDel]}
    VmPatch:
      type: object
      additionalProperties: false
      required: [state]
      properties:
        state: {type: string, enum: [Paused, Resumed]}
    SnapshotCreate:
      type: object
      additionalProperties: false
      required: [snapshot_path, mem_file_path]
      properties:
        snapshot_path: {$ref: '#/components/schemas/Path'}
        mem_file_path: {$ref: '#/components/schemas/Path'}
        snapshot_type: {type: string, enum: [Full, Diff], default: Full}
    SnapshotFork:
      type: object
      additionalProperties: false
      required: [snapshot_path, mem_file_path]
      properties:
        snapshot_path: {$ref: '#/components/schemas/Path'}
        mem_file_path: {$ref: '#/components/schemas/Path'}
        snapshot_type: {type: string, enum: [Full, Diff], default: Full}
        drive_overrides:
          description: The files that the drives switch to during the fork's pause
          type: array
          maxItems: 17
          items: {$ref: '#/components/schemas/DriveSwap'}
    WorkingSet:
      type: object
      additionalProperties: false
      required: [working_set_path]
      properties:
        working_set_path: {$ref: '#/components/schemas/Path'}
    SnapshotPrepare:
      type: object
      additionalProperties: false
      required: [snapshot_path]
      properties:
        snapshot_path: {$ref: '#/components/schemas/Path'}
        mem_file_path: {$ref: '#/components/schemas/Path'}
        working_set_path: {$ref: '#/components/schemas/Path'}
    SnapshotLoad:
      description: >
        Needs snapshot_path, and exactly one of mem_backend and mem_file_path. After
        PUT /snapshot/prepare, snapshot_path is optional. If that request also mapped the memory,
        leave out all three.
      type: object
      additionalProperties: false
      properties:
        snapshot_path: {$ref: '#/components/schemas/Path'}
        mem_backend: {$ref: '#/components/schemas/MemoryBackend'}
        mem_file_path: {type: string, nullable: true, maxLength: 4095, deprecated: true}
        track_dirty_pages: {type: boolean, default: false}
        enable_diff_snapshots: {type: boolean, default: false, deprecated: true}
        resume_vm: {type: boolean, default: false}
        working_set_path: {type: string, maxLength: 4095, x-wick: true}
        record_working_set: {type: boolean, default: false, x-wick: true}
        clock_realtime: {type: boolean, default: false}
        huge_pages: {type: string, enum: [Snapshot, None, Transparent, 2M], default: Snapshot}
        vsock_override: {$ref: '#/components/schemas/VsockOverride'}
        network_overrides:
          type: array
          maxItems: 17
          items: {$ref: '#/components/schemas/NetworkOverride'}
        drive_overrides:
          x-wick: true
          type: array
          maxItems: 17
          items: {$ref: '#/components/schemas/DriveOverride'}
        parents:
          description: The earlier snapshots that an unmerged diff builds on, oldest first
          x-wick: true
          type: array
          maxItems: 64
          items: {$ref: '#/components/schemas/Parent'}
    MemoryBackend:
      nullable: true
      type: object
      additionalProperties: false
      required: [backend_type, backend_path]
      properties:
        backend_type: {type: string, enum: [File, Uffd]}
        backend_path: {$ref: '#/components/schemas/Path'}
    VsockOverride:
      nullable: true
      type: object
      required: [uds_path]
      properties:
        uds_path: {$ref: '#/components/schemas/Path'}
        calls_to: {type: string, maxLength: 4095, x-wick: true}
    NetworkOverride:
      type: object
      required: [iface_id, host_dev_name]
      properties:
        iface_id: {$ref: '#/components/schemas/Name'}
        host_dev_name: {$ref: '#/components/schemas/Tap'}
    DriveSwap:
      type: object
      additionalProperties: false
      required: [drive_id]
      properties:
        drive_id: {$ref: '#/components/schemas/Name'}
        path_on_host: {$ref: '#/components/schemas/OptionalPath'}
        layers: {$ref: '#/components/schemas/Layers'}
    DriveOverride:
      type: object
      additionalProperties: false
      required: [drive_id]
      properties:
        drive_id: {$ref: '#/components/schemas/Name'}
        path_on_host: {$ref: '#/components/schemas/OptionalPath'}
        layers: {$ref: '#/components/schemas/Layers'}
        reserve_path: {$ref: '#/components/schemas/ReservePath'}
        skip_base_check: {$ref: '#/components/schemas/SkipBaseCheck'}
    Parent:
      type: object
      additionalProperties: false
      required: [snapshot_path, mem_file_path]
      properties:
        snapshot_path: {$ref: '#/components/schemas/Path'}
        mem_file_path: {$ref: '#/components/schemas/Path'}
        is_merged: {type: boolean, default: false}
