// Package unixctl sends commands to the daemons of Open vSwitch, as ovs-appctl does.
package unixctl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
)

const maxReply = 64 << 20

// Vswitchd sends a command to the ovs-vswitchd whose sockets are in runDir.
func Vswitchd(ctx context.Context, runDir, command string, args ...string) (string, error) {
	name := "ovs-vswitchd.ctl"
	if pid, err := os.ReadFile(filepath.Join(runDir, "ovs-vswitchd.pid")); err == nil {
		name = "ovs-vswitchd." + strings.TrimSpace(string(pid)) + ".ctl"
	} else if found, _ := filepath.Glob(filepath.Join(runDir, "ovs-vswitchd*.ctl")); len(found) == 1 {
		name = filepath.Base(found[0])
	}
	return Call(ctx, filepath.Join(runDir, name), command, args...)
}

// Call sends one command over a new connection to a control socket.
func Call(ctx context.Context, socket, command string, args ...string) (string, error) {
	result, err := call(ctx, socket, request{Method: command, Params: append([]string{}, args...)})
	if err != nil {
		return "", fmt.Errorf("ovs-appctl %s: %w", command, err)
	}
	return strings.TrimSpace(result), nil
}

type request struct {
	ID     int      `json:"id"`
	Method string   `json:"method"`
	Params []string `json:"params"`
}

func call(ctx context.Context, socket string, r request) (string, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	var reply struct {
		Result string  `json:"result"`
		Error  *string `json:"error"`
	}
	if err := json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply); err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	if reply.Error != nil {
		return "", errors.New(strings.TrimSpace(*reply.Error))
	}
	return reply.Result, nil
}
