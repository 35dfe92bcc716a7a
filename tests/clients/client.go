package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/vsock"
)

// The test has a limit of its own, so the SDK's must not come first.
const patience = time.Hour

type client struct {
	ctx     context.Context
	machine *sdk.Machine
}

type snapshotFiles struct{ MemFilePath, SnapshotPath string }

type driveUpdate struct{ DriveID, PathOnHost string }

type vsockMessage struct {
	Path, Text string
	Port       uint32
}

// with decodes an argument, which may have no field that its type lacks, and passes it on.
func with[T any](argument []byte, use func(T) (any, error)) (any, error) {
	var value T
	decoder := json.NewDecoder(bytes.NewReader(argument))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("decode the argument: %w", err)
	}
	return use(value)
}

// Calls are named after the SDK's methods.
func (c *client) call(name string, argument []byte) (any, error) {
	ctx, machine := c.ctx, c.machine

	switch name {
	case "Start":
		return with(argument, c.start)
	case "PID":
		return machine.PID()
	case "GetFirecrackerVersion":
		return machine.GetFirecrackerVersion(ctx)
	case "DescribeInstanceInfo":
		return machine.DescribeInstanceInfo(ctx)
	case "SetMetadata":
		return nil, machine.SetMetadata(ctx, json.RawMessage(argument))
	case "UpdateMetadata":
		return nil, machine.UpdateMetadata(ctx, json.RawMessage(argument))
	case "GetMetadata":
		var metadata any
		err := machine.GetMetadata(ctx, &metadata)
		return metadata, err
	case "UpdateGuestDrive":
		return with(argument, func(drive driveUpdate) (any, error) {
			return nil, machine.UpdateGuestDrive(ctx, drive.DriveID, drive.PathOnHost)
		})
	case "CreateSyncAction":
		return with(argument, c.takeAction)
	case "Dial":
		return with(argument, c.exchange)
	case "PauseVM":
		return nil, machine.PauseVM(ctx)
	case "ResumeVM":
		return nil, machine.ResumeVM(ctx)
	case "CreateSnapshot":
		return with(argument, func(files snapshotFiles) (any, error) {
			return nil, machine.CreateSnapshot(ctx, files.MemFilePath, files.SnapshotPath)
		})
	case "Shutdown":
		return nil, machine.Shutdown(ctx)
	case "StopVMM":
		return nil, machine.StopVMM()
	case "Wait":
		return nil, machine.Wait(ctx)
	}
	return nil, fmt.Errorf("there is no call %q; add it to client.go", name)
}

// start fills in the parts of a configuration that JSON cannot carry.
func (c *client) start(config sdk.Config) (_ any, err error) {
	var options []sdk.Opt

	if config.LogFifo != "" {
		if config.FifoLogWriter, err = os.Create(config.LogFifo + ".captured"); err != nil {
			return nil, err
		}
	}
	if config.JailerCfg != nil {
		config.JailerCfg.ChrootStrategy = sdk.NewNaiveChrootStrategy(config.KernelImagePath)
	}
	if saved := config.Snapshot; saved.SnapshotPath != "" {
		options = append(options, sdk.WithSnapshot(saved.MemFilePath, saved.SnapshotPath))
	}
	if c.machine, err = sdk.NewMachine(c.ctx, config, options...); err != nil {
		return nil, err
	}
	return nil, c.machine.Start(c.ctx)
}

func (c *client) takeAction(action models.InstanceActionInfo) (any, error) {
	api := sdk.NewClient(c.machine.Cfg.SocketPath, c.machine.Logger(), false)
	_, err := api.CreateSyncAction(c.ctx, &action)
	return nil, err
}

// exchange sends text to a port of the guest, and returns all that comes back.
func (c *client) exchange(message vsockMessage) (any, error) {
	connection, err := vsock.DialContext(c.ctx, message.Path, message.Port,
		vsock.WithRetryTimeout(patience), vsock.WithDialTimeout(patience),
		vsock.WithConnectionMsgTimeout(patience), vsock.WithAckMsgTimeout(patience))
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	if _, err := io.WriteString(connection, message.Text); err != nil {
		return nil, err
	}
	reply, err := io.ReadAll(connection)
	return string(reply), err
}
