package cloudlab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/l2agent/l2agent/internal/testlab"
)

const privateVariable = "LAB_ISOLATED"

var private bool

// IsolateProgram runs the program again with a network, processes and a /run/netns of its own, and returns only
// there. A metadata agent removes each ovnmeta- namespace that it does not need, so it must never see the
// machine's. Call it first thing. Without root, or for unit tests, it does nothing, and [NewOVNHost] then skips.
func IsolateProgram() {
	if os.Geteuid() != 0 || testlab.UnitOnly() {
		return
	}
	if os.Getenv(privateVariable) == "" || os.Getpid() != 1 {
		exitOn(runPrivately())
		os.Exit(0)
	}
	exitOn(mountPrivately())
	private = true
}

func exitOn(err error) {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot make private namespaces:", err)
		os.Exit(1)
	}
}

func runPrivately() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), privateVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func mountPrivately() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	// All of /run, so that the machine's syslog and switch are out of reach too.
	return errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
}

func needPrivate(t testlab.T) {
	t.Helper()
	testlab.NeedRoot(t)
	if !private {
		t.Fatalf("cloudlab.IsolateProgram has not been called")
	}
}
