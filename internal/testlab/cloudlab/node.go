package cloudlab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Node is a network namespace: a host, a guest or the fabric.
type Node struct {
	// Name is unique in the lab. For a host it is also the name that Neutron knows.
	Name string
	// Netns is its name for "ip netns exec".
	Netns string
	// Dir is its own folder.
	Dir string

	lab *Lab
	env []string
}

func (l *Lab) newNode(name string) *Node {
	l.t.Helper()
	n := &Node{Name: name, Netns: filepath.Base(l.Dir) + "-" + name, Dir: filepath.Join(l.Dir, name), lab: l}
	l.check(os.Mkdir(n.Dir, 0o700))
	_, err := fmt.Fprintln(l.cleaner, n.Netns)
	l.check(err)
	_, err = testlab.Output(exec.Command(testlab.Program("ip"), "netns", "add", n.Netns))
	l.check(err)
	l.t.Cleanup(n.remove)
	n.ip("link set lo up")
	return n
}

// remove also ends daemons that left their process group, as Erlang's epmd does.
// Only this lab starts processes in its namespaces.
func (n *Node) remove() {
	pids, listErr := testlab.Output(exec.Command(testlab.Program("ip"), "netns", "pids", n.Netns))
	for _, field := range strings.Fields(pids) {
		if pid, err := strconv.Atoi(field); err == nil && pid != os.Getpid() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have exited
		}
	}
	_, err := testlab.Output(exec.Command(testlab.Program("ip"), "netns", "delete", n.Netns))
	if err := errors.Join(listErr, err, os.RemoveAll(n.Dir)); err != nil {
		n.lab.t.Logf("lab: remove %s: %v", n.Name, err)
	}
}

// Command prepares a program to run in the namespace. On a host, its
// environment points Open vSwitch's tools at that host's switch.
func (n *Node) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return testlab.Command(ctx, n.env, "ip", append([]string{"netns", "exec", n.Netns, testlab.Program(program)}, args...)...)
}

// Run runs a program in the namespace and returns its output, without space at the ends.
func (n *Node) Run(program string, args ...string) string {
	n.lab.t.Helper()
	out, err := n.TryRun(program, args...)
	n.lab.check(err)
	return out
}

// TryRun is Run with an error, which holds the program's stderr, in place of a failure.
func (n *Node) TryRun(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startLimit)
	defer cancel()
	return testlab.Output(n.Command(ctx, program, args...))
}

// Start starts a long-running program, whose output goes to NAME.log in Dir.
// It is killed at clean-up, and the end of its log is shown after a failure.
func (n *Node) Start(name, program string, args ...string) *testlab.Process {
	n.lab.t.Helper()
	p := n.Prepare(name, program, args...)
	p.Launch()
	return p
}

// Prepare is Start without the launch, so that a program can outlive the subtest that starts it.
func (n *Node) Prepare(name, program string, args ...string) *testlab.Process {
	return n.process(name, nil, program, args...)
}

func (n *Node) process(name string, ready func() bool, program string, args ...string) *testlab.Process {
	command := func() *exec.Cmd { return n.Command(context.Background(), program, args...) }
	return testlab.NewProcess(n.lab.t, filepath.Join(n.Dir, name+".log"), command, ready)
}

// Do calls f inside the namespace. Sockets that f opens stay there and can be
// used afterwards from any goroutine; goroutines that f starts are outside.
func (n *Node) Do(f func() error) (err error) {
	target, err := netns.GetFromName(n.Netns)
	if err != nil {
		return fmt.Errorf("open the namespace of %s: %w", n.Name, err)
	}
	defer func() { _ = target.Close() }()

	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		if err := netns.Set(home); err != nil {
			panic(fmt.Sprintf("lab: a thread is stuck in %s: %v", n.Netns, err))
		}
		_ = home.Close()
		runtime.UnlockOSThread()
	}()
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("enter the namespace of %s: %w", n.Name, err)
	}
	return f()
}

// DialContext connects from inside the namespace. The address must hold an IP
// address, as a name would be looked up outside.
func (n *Node) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if host, _, err := net.SplitHostPort(address); err == nil {
		if _, err := netip.ParseAddr(host); err != nil {
			return nil, fmt.Errorf("dial from %s: %w", n.Name, err)
		}
	}
	err = n.Do(func() error {
		conn, err = (&net.Dialer{Timeout: testlab.Patience}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Dial is DialContext in the shape that amqp091's Config.Dial takes.
func (n *Node) Dial(network, address string) (net.Conn, error) {
	return n.DialContext(context.Background(), network, address)
}

// Listen is net.Listen inside the namespace. The listener is closed at clean-up.
func (n *Node) Listen(network, address string) (listener net.Listener) {
	n.lab.t.Helper()
	n.lab.check(n.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	}))
	n.lab.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket is net.ListenPacket inside the namespace. The socket is closed at clean-up.
func (n *Node) ListenPacket(network, address string) (conn net.PacketConn) {
	n.lab.t.Helper()
	n.lab.check(n.Do(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	}))
	n.lab.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ip runs several ip(8) commands in one process.
func (n *Node) ip(commands ...string) {
	n.lab.t.Helper()
	cmd := exec.Command(testlab.Program("ip"), "-netns", n.Netns, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if _, err := testlab.Output(cmd); err != nil {
		n.lab.t.Fatalf("lab: %q: %v", commands, err)
	}
}

// sysctl sets a key below /proc/sys/net.
func (n *Node) sysctl(key, value string) {
	n.lab.t.Helper()
	n.lab.check(n.Do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) }))
}

// WriteFile is [testlab.WriteFile] in the node's folder.
func (n *Node) WriteFile(name, content string) string {
	n.lab.t.Helper()
	return testlab.WriteFile(n.lab.t, filepath.Join(n.Dir, name), content)
}
