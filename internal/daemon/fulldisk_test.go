package daemon

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// begun is a service that says when it runs.
type begun chan struct{}

func (b begun) Run(ctx context.Context) error { close(b); <-ctx.Done(); return nil }
func (begun) Health() Health                  { return Health{State: control.Ready, Ready: true} }

func TestStartOnAFullDisk(t *testing.T) {
	const diskVariable = "L2AGENT_TEST_DISK"
	disk := os.Getenv(diskVariable)
	if disk == "" {
		// The test runs again with mounts of its own, which end with it.
		testlab.NeedRoot(t)
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), diskVariable+"="+testlab.TempDir(t)), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		out, err := cmd.CombinedOutput()
		if err != nil || !strings.Contains(string(out), "log messages are being dropped") {
			t.Fatalf("%v:\n%s", err, out)
		}
		return
	}
	must(t, syscall.Mount("state", disk, "tmpfs", 0, "size=1m,nr_inodes=8"))
	var fillers []string
	for {
		filler, err := os.MkdirTemp(disk, "filler")
		if control.DiskIsFull(err) {
			break
		}
		must(t, err)
		fillers = append(fillers, filler)
	}

	service, logFile := make(begun), filepath.Join(disk, "test.log")
	program := Program{
		Name: "test",
		Load: func(_, _ []string) (*config.Config, error) {
			return &config.Config{StatePath: filepath.Join(disk, "state"), Log: config.Log{File: logFile}}, nil
		},
		New: func(*Process) (Service, error) { return service, nil },
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	exited := make(chan int, 1)
	go func() { exited <- program.Command(ctx, nil, nil) }()
	select {
	case <-service:
	case code := <-exited:
		t.Fatalf("it exits with %d", code)
	}

	for _, filler := range fillers {
		must(t, os.Remove(filler))
	}
	testlab.Eventually(t, "the control socket", func() bool {
		_, err := control.NewClient(filepath.Join(disk, "state", "test.sock")).Text(ctx, "/readyz")
		return err == nil
	})
	stop()
	code := <-exited
	if log, err := os.ReadFile(logFile); code != 0 || !strings.Contains(string(log), "the control socket is open") {
		t.Errorf("it exits with %d, and its log is %q: %v", code, log, err)
	}
}
