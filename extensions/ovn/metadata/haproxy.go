package metadata

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// haproxy is what the Python agent leaves behind for a network: a process that holds the port, and two files.
type haproxy struct{ pidFile, configFile string }

const haproxyConfigDir = "ovn-metadata-proxy"

func leftoverHAProxy(statePath, pidDir, network string) haproxy {
	return haproxy{
		pidFile:    filepath.Join(pidDir, network+".pid.haproxy"),
		configFile: filepath.Join(statePath, haproxyConfigDir, network+".conf"),
	}
}

// end kills the process that the pid file names, if it is this network's HAProxy, and removes the files.
// It returns the pid of what it has killed, or 0. A namespace that is gone is given as the zero value.
func (h haproxy) end(ctx context.Context, ns namespace) (int, error) {
	text, err := os.ReadFile(h.pidFile)
	if err != nil {
		return 0, ignore(err, fs.ErrNotExist)
	}
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	killed := false
	if pid > 1 && ns.File != nil {
		killed, err = h.kill(ctx, pid, ns)
		if err != nil {
			return 0, fmt.Errorf("ending the Python agent's HAProxy, process %d: %w", pid, err)
		}
	}
	if !killed {
		pid = 0
	}
	return pid, errors.Join(ignore(os.Remove(h.configFile), fs.ErrNotExist), ignore(os.Remove(h.pidFile), fs.ErrNotExist))
}

func (h haproxy) kill(ctx context.Context, pid int, ns namespace) (bool, error) {
	// The handle comes before the checks, so that the number cannot pass to another process after them.
	process, err := os.FindProcess(pid)
	if err != nil {
		return false, err
	}
	defer func() { _ = process.Release() }()
	if is, err := h.is(pid, ns); !is {
		return false, err
	}
	if err := process.Kill(); err != nil {
		return false, ignore(err, os.ErrProcessDone)
	}
	// Its parent may be slow to collect it, so look for the moment when it leaves the namespace.
	for {
		if inside, err := runsIn(pid, ns); !inside {
			return true, err
		}
		select {
		case <-ctx.Done():
			return true, ctx.Err()
		case <-time.After(time.Millisecond):
		}
	}
}

// is checks the program, its configuration file and its namespace, as a pid file may be older than the last boot.
func (h haproxy) is(pid int, ns namespace) (bool, error) {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return false, ignore(ignore(err, fs.ErrNotExist), unix.ESRCH)
	}
	args := strings.Split(string(line), "\x00")
	config := "/" + haproxyConfigDir + "/" + filepath.Base(h.configFile)
	if filepath.Base(args[0]) != "haproxy" || !slices.ContainsFunc(args, func(arg string) bool { return strings.HasSuffix(arg, config) }) {
		return false, nil
	}
	return runsIn(pid, ns)
}

func runsIn(pid int, ns namespace) (bool, error) {
	its, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return false, ignore(ignore(err, fs.ErrNotExist), unix.ESRCH)
	}
	ours, err := ns.Stat()
	return err == nil && os.SameFile(its, ours), err
}
