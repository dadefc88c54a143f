package capability_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/base/capability"
	"github.com/l2agent/l2agent/internal/testlab"
)

// runnerName is that of a copy of the test program, which runs its arguments by Command.
const runnerName = "runner"

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != runnerName {
		os.Exit(m.Run())
	}
	out, err := capability.Command(context.Background(), os.Args[1], os.Args[2:]...).CombinedOutput()
	fmt.Printf("%s\nerror: %v", out, err)
}

func TestFileCapabilitiesReachTheProgram(t *testing.T) {
	testlab.NeedRoot(t)
	testlab.Need(t, "setcap", "iptables-nft-save")
	dir := testlab.TempDir(t)
	testlab.Check(t, os.Chmod(dir, 0o755))
	runner := filepath.Join(dir, runnerName)
	self, err := os.Executable()
	testlab.Check(t, err)
	testlab.Run(t, exec.Command("install", self, runner))
	run := func(program string, args ...string) string {
		cmd := exec.Command(runner, append([]string{testlab.Program(program)}, args...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return testlab.Run(t, cmd)
	}

	if out := run("iptables-nft-save"); !strings.Contains(out, "Permission denied") {
		t.Errorf("without capabilities:\n%s", out)
	}
	testlab.Run(t, exec.Command(testlab.Program("setcap"), "cap_dac_override,cap_net_admin,cap_net_raw,cap_kill=ep", runner))
	if out := run("iptables-nft-save"); !strings.HasSuffix(out, "error: <nil>") {
		t.Errorf("with capabilities:\n%s", out)
	}
	// CAP_KILL, which is 0x20, stays behind.
	if out := run("grep", "CapEff", "/proc/self/status"); !strings.Contains(out, "0000000000003002") {
		t.Errorf("the program has %s", out)
	}
}
