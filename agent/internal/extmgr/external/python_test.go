package external_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/internal/testlab"
)

const python = "/usr/bin/python3"

// example prepares the Python example, with nothing but the standard library in its reach.
func example(t *testing.T, user *syscall.Credential, args ...string) *testlab.Process {
	t.Helper()
	testlab.Need(t, python)
	// As an argument, since another user may not be able to read the checkout.
	source, err := os.ReadFile("../../../../examples/external/no_mail.py")
	if err != nil {
		t.Fatal(err)
	}
	return testlab.NewProcess(t, filepath.Join(t.TempDir(), "no_mail.log"), func() *exec.Cmd {
		cmd := exec.Command(python, append([]string{"-I", "-S", "-c", string(source)}, args...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
		return cmd
	}, nil)
}

func TestPythonExample(t *testing.T) {
	h, a, b := start(t, "[no_mail]\nstages = egress", "no_mail")
	program := example(t, nil, h.Socket("no_mail"), b.IP.String(), "2001:db8::25")
	program.Start()
	h.AwaitReady()
	c := h.Plug(agenttest.Port{ID: "c"})
	expectBlocked(t, h, c, a, 25)
	expectBlocked(t, h, c, b)

	program.Kill()
	awaitProblem(t, h, "waiting for its program")
	h.Restart()
	expectBlocked(t, h, c, a, 25)
	expectBlocked(t, h, c, b)

	example(t, nil, h.Socket("no_mail"), a.IP.String()).Start()
	h.AwaitReady()
	expectBlocked(t, h, c, a)
	expectBlocked(t, h, c, b, 25)
	h.CheckConformance()
}

func TestProgramOfAnotherUser(t *testing.T) {
	testlab.NeedRoot(t)
	dir := testlab.TempDir(t)
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(dir, "no_mail.sock")
	h, a, b := start(t, "[no_mail]\nstages = egress\nuser = 65534\nsocket = "+socket, "no_mail")
	dial(t, socket).expectAnswer("user 0 may not connect")
	example(t, &syscall.Credential{Uid: 65534, Gid: 65534}, socket).Start()
	h.AwaitReady()
	expectBlocked(t, h, a, b, 25)
}
