// Lets a test call Firecracker's Go SDK, as an orchestrator would. It checks nothing itself.
//
//	go-sdk FD
//
// It reads calls from the socket FD, a JSON object each, and answers each with a line of JSON. The
// standard streams are left to the SDK, which hands them to the "firecracker" that it finds on PATH.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"syscall"
)

type request struct {
	Call     string
	Argument json.RawMessage
}

type answer struct {
	Result any    `json:"result"`
	Error  string `json:"error,omitempty"`
}

func serve(socket io.ReadWriter) error {
	// The SDK stops a machine when its context ends.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	client := client{ctx: ctx}
	requests, answers := json.NewDecoder(socket), json.NewEncoder(socket)
	for requests.More() {
		var next request
		if err := requests.Decode(&next); err != nil {
			return fmt.Errorf("read a call: %w", err)
		}
		result, err := client.call(next.Call, next.Argument)
		reply := answer{Result: result}
		if err != nil {
			reply.Error = err.Error()
		}
		if err := answers.Encode(reply); err != nil {
			return fmt.Errorf("answer %s: %w", next.Call, err)
		}
	}
	return nil
}

func main() {
	fd, err := strconv.Atoi(os.Args[len(os.Args)-1])
	if err != nil {
		log.Fatal("usage: go-sdk FD")
	}
	syscall.CloseOnExec(fd)
	if err := serve(os.NewFile(uintptr(fd), "calls")); err != nil {
		log.Fatal(err)
	}
}
