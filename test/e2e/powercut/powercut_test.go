// Package powercut_test cuts the power of an emulated host while its agent is saving, and judges by packets what
// the next boot makes of the disk. The test runs outside the emulator, and starts this program again inside it.
package powercut_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

var (
	seed = flag.Uint64("seed", 1, "the seed of the moments of the cuts")
	cuts = flag.Int("cuts", 4, "how many cuts the host must come back from")
)

const (
	// bootVariable holds a boot, as JSON, inside the emulator.
	bootVariable = "LAB_POWERCUT"
	// The host prints revokedLine when packets have shown a step to be in force, and wroteLine when a write has reached its disk.
	// The full stop tells a whole number from one that the cut has shortened.
	revokedLine   = "revoked the rules before step %d."
	wroteLine     = "wrote"
	compactedLine = "the parts were compacted"
	// bootLimit allows for a machine that is running other tests too.
	bootLimit = 20 * time.Minute

	ownUUID, otherUUID = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
)

// boot is what the host is told as it starts.
type boot struct {
	// Step is the last that was seen in force before the cut. It is 0 for an empty disk.
	Step int
	// BadFile gives it a network file that is refused, in place of none.
	BadFile bool
	// Cloned says that the disk is another machine's.
	Cloned bool
}

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	text := os.Getenv(bootVariable)
	if text == "" {
		m.Run()
		return
	}
	ok := testlab.RunAsTest(func(r *testlab.Runner) {
		var b boot
		r.Check(json.Unmarshal([]byte(text), &b))
		runHost(r, b)
	})
	if !ok {
		os.Exit(1)
	}
}

func TestNoRevokedRuleOutlastsAPowerCut(t *testing.T) {
	if testing.Short() {
		t.Skip("each boot takes a minute")
	}
	testlab.Need(t, "qemu-system-x86_64", "mkfs.ext4", "dmsetup", "ovs-vswitchd")
	m := &machine{t: t, dir: testlab.TempDir(t)}
	testlab.Run(t, exec.Command(testlab.Program("mkfs.ext4"), "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", m.image(), "128M"))

	dice := rand.New(rand.NewPCG(*seed, 0))
	step := 0
	// The last cut leaves the disk for the clone.
	for n := range *cuts + 1 {
		steps, writes := 2+dice.IntN(2*largeEvery), 1+dice.IntN(10)
		kinds := []cut{
			{steps: steps},
			{steps: 1, writes: writes}, // The first save after a start replaces all parts.
			{steps: stepsToCompact + steps, writes: writes},
			{steps: steps, writes: writes},
		}
		step = m.runUntilCut(boot{Step: step, BadFile: n%2 == 0}, kinds[n%len(kinds)])
	}
	if !m.compacted {
		t.Error("the parts were never compacted; it takes more cuts, steps or ballast")
	}
	m.runToEnd(boot{Step: step, Cloned: true})
}

// cut is a moment: after so many steps, and then so many writes to the disk.
// With no write it finds out an agent that enforces before it has saved. With some it tears what the agent is saving.
type cut struct{ steps, writes int }

// machine is the emulator, and the disk that it keeps.
type machine struct {
	t         *testing.T
	dir       string
	compacted bool
}

func (m *machine) image() string { return filepath.Join(m.dir, "disk.img") }

// command prepares a boot. Ending the context cuts the power.
func (m *machine) command(ctx context.Context, b boot) *exec.Cmd {
	self, err := os.Executable()
	testlab.Check(m.t, err)
	text, err := json.Marshal(b)
	testlab.Check(m.t, err)
	uuid := ownUUID
	if b.Cloned {
		uuid = otherUUID
	}
	// A killed script cannot remove its files, hence TMPDIR.
	env := []string{bootVariable + "=" + string(text), "TMPDIR=" + m.dir}
	cmd := testlab.Command(ctx, env, "../../../scripts/on-kernel", "--disk", m.image(), "--uuid", uuid, self)
	// The group has the script and QEMU.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// runUntilCut returns the last step that the host saw in force.
func (m *machine) runUntilCut(b boot, c cut) (step int) {
	m.t.Logf("boot: %+v", b)
	ctx, cutPower := context.WithTimeout(m.t.Context(), bootLimit)
	defer cutPower()
	cmd := m.command(ctx, b)
	output, err := cmd.StdoutPipe()
	testlab.Check(m.t, err)
	cmd.Stderr = cmd.Stdout
	testlab.Check(m.t, cmd.Start())

	var seen cut
	failed := false
	// The output ends when QEMU has, and with it all writing to the image.
	for lines := bufio.NewScanner(output); lines.Scan(); {
		line := lines.Text()
		revoked, ok := stepOf(line)
		switch {
		case ok:
			step = revoked
			seen.steps++
		case line != wroteLine:
			m.t.Log(line)
			m.compacted = m.compacted || line == compactedLine
			failed = failed || strings.HasPrefix(line, "failed: ")
		case seen.steps >= c.steps:
			seen.writes++
		}
		if seen.steps >= c.steps && seen.writes >= c.writes && !failed {
			cutPower()
		}
	}
	err = cmd.Wait()
	if failed || !errors.Is(ctx.Err(), context.Canceled) {
		m.t.Fatalf("the host failed before the cut: %v", err)
	}
	m.t.Logf("cut the power after %d steps and %d writes, with step %d in force", c.steps, c.writes, step)
	return step
}

func (m *machine) runToEnd(b boot) {
	m.t.Logf("boot: %+v", b)
	ctx, cancel := context.WithTimeout(m.t.Context(), bootLimit)
	defer cancel()
	m.t.Log(testlab.Run(m.t, m.command(ctx, b)))
}

func stepOf(line string) (step int, ok bool) {
	_, err := fmt.Sscanf(line, revokedLine, &step)
	return step, err == nil
}
