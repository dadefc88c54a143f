package agentlab

import (
	"context"
	"os"
	"syscall"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// emulatorVariable is set by "scripts/on-kernel --neutron", to its own path.
const emulatorVariable = "LAB_EMULATOR"

// serveEmulator runs the controller here and this program again in the emulator, and returns an exit status.
func serveEmulator(emulator string, opts cloudlab.Options) int {
	const tap = "emulator"
	ok := testlab.RunAsTest(func(p *testlab.Runner) {
		// The emulator's clock falls behind ours when it is busy, and its agents' reports with it.
		opts.ServerSettings = "[DEFAULT]\nagent_down_time = 3600\n" + opts.ServerSettings
		server := cloudlab.New(p, opts).Controller
		server.Run("ip", "tuntap", "add", tap, "mode", "tap")
		server.Run("ip", "link", "set", tap, "master", string(cloudlab.Management), "up")
		cmd := server.Command(context.Background(), emulator, os.Args...)
		cmd.Env = append(cmd.Env, emulatorVariable+"=", "LAB_SERVER_TAP="+tap)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		testlab.Check(p, cmd.Run())
	})
	if !ok {
		return 1
	}
	return 0
}
