// Package unixctl sends commands to the daemons of Open vSwitch, as ovs-appctl does.
package unixctl

import (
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
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", fmt.Errorf("ovs-appctl %s: %w", command, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := struct {
		ID     int      `json:"id"`
		Method string   `json:"method"`
		Params []string `json:"params"`
	}{Method: command, Params: append([]string{}, args...)}
	var reply struct {
		Result string  `json:"result"`
		Error  *string `json:"error"`
	}
	err = json.NewEncoder(conn).Encode(request)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err == nil && reply.Error != nil {
		err = errors.New(strings.TrimSpace(*reply.Error))
	}
	if err != nil {
		return "", fmt.Errorf("ovs-appctl %s: %w", command, err)
	}
	return strings.TrimSpace(reply.Result), nil
}
