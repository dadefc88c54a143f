package operating_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// The files here have this in every password.
const secret = "hunter2"

// reportOf runs a check as text and as JSON, and expects the same verdict and findings of both.
func reportOf(t *testing.T, command func(args ...string) *exec.Cmd, code int, verdict audit.Verdict) (r audit.Report) {
	t.Helper()
	run := func(args ...string) []byte {
		var stdout, stderr bytes.Buffer
		cmd := command(args...)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		_ = cmd.Run() // The exit code says it all.
		if all := stdout.String() + stderr.String(); cmd.ProcessState.ExitCode() != code || strings.Contains(all, secret) {
			t.Fatalf("want exit code %d and no secret, got %s:\n%s", code, cmd.ProcessState, all)
		}
		return stdout.Bytes()
	}
	text := string(run())
	testlab.Check(t, json.Unmarshal(run("--json"), &r))
	if r.Version != 1 || r.Verdict != verdict || !strings.HasPrefix(text, strings.ToUpper(string(verdict))+": ") {
		t.Fatalf("want the verdict %s, got %s in version %d, and:\n%s", verdict, r.Verdict, r.Version, text)
	}
	lines := strings.Split(text, "\n")[1:]
	for i, f := range r.Attention {
		if !strings.HasPrefix(strings.ReplaceAll(strings.ToLower(lines[i]), " ", "_"), f.Kind) {
			t.Errorf("line %d of the text is not %+v:\n%s", i+2, f, text)
		}
	}
	return r
}

func TestReportsLeadWithTheVerdict(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	with := func(flags ...string) func(...string) *exec.Cmd {
		return func(args ...string) *exec.Cmd {
			return h.Command(agentlab.Self(t, agentlab.AgentName), append(flags, args...)...)
		}
	}
	expect := func(r audit.Report, kinds ...string) {
		t.Helper()
		if !slices.EqualFunc(r.Attention, kinds, func(f audit.Finding, kind string) bool { return f.Kind == kind }) {
			t.Errorf("got %+v, want %q", r.Attention, kinds)
		}
	}
	expect(reportOf(t, with("--check-config"), 0, audit.OK))
	expect(reportOf(t, with("--check-config", "--no-such-flag"), 2, audit.Refused), "fault")

	const typo = "[agent]\ntunel_types = vxlan\n[DEFAULT]\ntransport_url = rabbit://u:" + secret + "@192.0.2.1/\n"
	h.Configure(typo + "[agent]\ndscp = 64\nl2_population = maybe")
	for _, check := range []string{"--check-config", "--dry-run"} {
		expect(reportOf(t, with(check), 2, audit.Refused), "fault", "fault", "warning")
	}
	h.Configure(typo + "[ovs]\novsdb_connection = unix:" + h.Path("absent.sock"))
	expect(reportOf(t, with("--dry-run"), 1, audit.Failed), "error", "warning")

	h.Configure(typo)
	withoutTemp := func(args ...string) *exec.Cmd {
		cmd := with("--dry-run")(args...)
		cmd.Env = append(cmd.Environ(), "TMPDIR="+h.Path("absent"))
		return cmd
	}
	expect(reportOf(t, withoutTemp, 1, audit.Failed), "error", "warning")

	h.AddBridge("br-int")
	h.PlugGuests(a)
	h.Plug("br-int", "untagged", "", "")
	r := reportOf(t, with("--dry-run"), 3, audit.Unsafe)
	expect(r, "would_shut", "warning")
	if br := r.Changes.Bridges[0]; br.Name != "br-int" || br.Added == 0 || len(br.Flows) != br.Added+br.Removed+br.Changed || r.Changes.Ports[0].ID != a.Name {
		t.Errorf("the changes: %+v", r.Changes)
	}
}

func TestHangUpReloadsTheLogConfig(t *testing.T) {
	t.Parallel()
	h := newHost(t, "[DEFAULT]\nlog_config_append = $state_path/logging.conf")
	logTo := func(level, handler string) {
		h.Write("logging.conf", "[logger_root]\nlevel = "+level+"\nhandlers = h\n[handler_h]\n"+handler)
	}
	logTo("INFO", "class = StreamHandler\nargs = (sys.stdout,)")
	h.Start()
	h.AwaitLog("INFO starting")
	logTo("LOUD", "class = StreamHandler")
	h.Agent.Signal(syscall.SIGHUP)
	h.AwaitLog("the log level stays", "logging.conf:2")

	logTo("DEBUG", "class = FileHandler\nargs = ('"+h.Path("other.log")+"',)")
	h.Agent.Signal(syscall.SIGHUP)
	awaitLine := func(parts ...string) {
		testlab.Eventually(t, "a line in the new file", func() bool {
			text, _ := os.ReadFile(h.Path("other.log")) // It may not be there yet.
			return testlab.CountLines(string(text), parts...) > 0
		})
	}
	awaitLine("log handlers changed")
	h.PlugGuests(a)
	awaitLine("DEBUG", "port="+a.Name)
	if testlab.CountLines(h.Agent.Log(), "port="+a.Name+" ") > 0 {
		t.Error("the old handler goes on")
	}
}

func TestTheAgentOutlivesTheReaderOfItsLog(t *testing.T) {
	t.Parallel()
	h := newHost(t, "[DEFAULT]\nlog_config_append = $state_path/logging.conf")
	h.Write("logging.conf", "[logger_root]\nhandlers = h\n[handler_h]\nclass = StreamHandler\nargs = (sys.stdout,)")
	h.AddBridge("br-int")
	h.PlugGuests(a)
	reader, writer, err := os.Pipe()
	testlab.Check(t, err)
	testlab.Check(t, reader.Close())
	agent := h.Command(agentlab.Self(t, agentlab.AgentName))
	agent.Stdout = writer
	testlab.Check(t, agent.Start())
	t.Cleanup(func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
	})
	testlab.Check(t, writer.Close())
	h.Control().AwaitActive(a.Name)
}
