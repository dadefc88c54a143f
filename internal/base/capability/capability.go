// Package capability runs the host's networking programs with this process's own rights.
package capability

import (
	"context"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// handedDown are what iptables and ipset need: the last for the lock file, and the legacy back end's list of tables.
var handedDown = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_DAC_OVERRIDE}

// Command is [exec.CommandContext] for a program such as iptables. A process that is not root, and has its
// capabilities from its file, would otherwise start the program with none.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		cmd.Err = err
		return cmd
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	for _, c := range handedDown {
		if sets[0].Permitted&(1<<c) != 0 {
			cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, c)
		}
	}
	return cmd
}
