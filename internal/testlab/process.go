package testlab

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a long-running program that can be stopped and started again. It
// is killed with its process group at clean-up, and dies with its parent.
type Process struct {
	// LogFile collects the output of every run.
	LogFile string

	t       T
	command func() *exec.Cmd
	ready   func() bool

	mu  sync.Mutex
	run *run
}

// run is one life of a Process.
type run struct {
	pid  int
	done chan struct{}
	err  error // valid once done is closed
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// NewProcess describes a program without starting it. Each start calls command
// and then waits for ready, unless that is nil.
func NewProcess(t T, logFile string, command func() *exec.Cmd, ready func() bool) *Process {
	p := &Process{LogFile: logFile, t: t, command: command, ready: ready}
	t.Cleanup(func() {
		p.Kill()
		if Failed(t) {
			t.Logf("end of %s:\n%s", logFile, p.Tail(30))
		}
	})
	return p
}

// Start starts the program, unless it is running, and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	p.Launch()
	p.AwaitReady(Patience)
}

// Launch is Start without the wait.
func (p *Process) Launch() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run.alive() {
		return
	}
	log, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatalf("open log: %v", err)
	}
	defer func() { _ = log.Close() }()
	cmd := p.command()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked ends, so hold on to it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(r.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			r.err = cmd.Wait()
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its workers, if any
		}
	}()
	if err := <-started; err != nil {
		p.t.Fatalf("start %s: %v", cmd.Path, err)
	}
	r.pid = cmd.Process.Pid
	p.run = r
}

// AwaitReady waits until a launched program is ready, and fails if it exits first.
func (p *Process) AwaitReady(limit time.Duration) {
	p.t.Helper()
	if p.ready == nil {
		return
	}
	Within(p.t, limit, "the program that writes "+p.LogFile+" to be ready", func() bool {
		if !p.Running() {
			p.t.Fatalf("exited while starting (%v); end of %s:\n%s", p.Wait(), p.LogFile, p.Tail(30))
		}
		return p.ready()
	})
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Running reports whether the program is alive, frozen or not.
func (p *Process) Running() bool { return p.current().alive() }

// PID returns the process id, or 0 if the program is not running.
func (p *Process) PID() int {
	if r := p.current(); r.alive() {
		return r.pid
	}
	return 0
}

// Signal sends a signal to the program's process group, if it is running.
func (p *Process) Signal(sig syscall.Signal) {
	if pid := p.PID(); pid != 0 {
		_ = syscall.Kill(-pid, sig) // it may just have exited
	}
}

// Wait waits for the program to exit and returns what exec.Cmd.Wait did.
func (p *Process) Wait() error {
	p.t.Helper()
	r := p.current()
	if r == nil {
		return nil
	}
	select {
	case <-r.done:
	case <-time.After(2 * Patience):
		p.t.Fatalf("process %d did not exit; end of %s:\n%s", r.pid, p.LogFile, p.Tail(30))
	}
	return r.err
}

// Stop sends SIGTERM and waits for the exit, whose status Wait then returns.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Thaw()
	_ = p.Wait()
}

// Kill sends SIGKILL and waits for the exit.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	_ = p.Wait()
}

// Restart is Stop and then Start.
func (p *Process) Restart() {
	p.t.Helper()
	p.Stop()
	p.Start()
}

// Freeze suspends the program: its sockets stay open, but nothing answers.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Eventually(p.t, "the process to be suspended", func() bool {
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(p.PID()) + "/stat")
		return err == nil && strings.Contains(string(stat), ") T ")
	})
}

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Log returns all that the program has written, in every run.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.LogFile) // absent before the first start
	return string(text)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// CountLines counts the lines of text that have all of the parts.
func CountLines(text string, parts ...string) int {
	n := 0
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			n++
		}
	}
	return n
}
