package scaffold_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/extensions/bundled"
	"github.com/l2agent/l2agent/internal/agentctl"
	"github.com/l2agent/l2agent/internal/agentctl/scaffold"
	"github.com/l2agent/l2agent/internal/testlab"
)

// The guide's first steps, outside the checkout.
func TestNewModulePassesItsTestsAndBuildsAnAgent(t *testing.T) {
	testlab.Need(t, "go", "ovs-vswitchd")
	checkout, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	var out bytes.Buffer
	if code := agentctl.Run([]string{"new-extension", "no-telnet", "--checkout", checkout}, &out, &out); code != 0 {
		t.Fatalf("exit code %d: %s", code, &out)
	}
	t.Chdir("no-telnet")
	// The checkout's sums spare a visit to the checksum database, and this test's flags a second compilation.
	sums, err := os.ReadFile(filepath.Join(checkout, "go.sum"))
	if err != nil || os.WriteFile("go.sum", sums, 0o600) != nil || os.WriteFile("l2agent.conf", []byte(
		"[standalone]\npath = .\n[agent]\nextensions = qos, no_telnet\n[no_telnet]\ntcp_port = 23\n"), 0o600) != nil {
		t.Fatal("cannot prepare the module: ", err)
	}
	if err := os.WriteFile("network.yaml", []byte("networks: []\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	race := "-race=false"
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		race = "-race"
	}
	run := func(want string, args ...string) {
		t.Helper()
		if out, err := exec.Command("go", args...).CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("go %s: %v, and want %q in:\n%s", strings.Join(args, " "), err, want, out)
		}
	}
	run("", "mod", "tidy")
	run("--- PASS: TestConformance", "test", race, "-vet=off", "-v", "./...")
	run("[no_telnet] tcp_port = 23: honoured", "run", race, "./cmd/l2agent", "--config-file", "l2agent.conf", "--check-config")
}

func TestRequiredVersion(t *testing.T) {
	const commit = "v0.0.0-20260102030405-0123456789ab"
	for want, versions := range map[string][]string{
		commit: {commit, "1.2.3"}, "v1.2.3": {"(devel)", "1.2.3"}, "": {commit + "+dirty", "0123456"},
	} {
		dir := t.TempDir()
		_, err := scaffold.Write(dir, scaffold.Options{Name: "go", Versions: versions})
		text, readErr := os.ReadFile(filepath.Join(dir, "go", "go.mod"))
		if want == "" && (err == nil || !strings.Contains(err.Error(), "--checkout") || readErr == nil) ||
			want != "" && !strings.HasSuffix(string(text), "require "+scaffold.AgentModule+" "+want+"\n") {
			t.Errorf("%q gave %v and:\n%s", versions, err, text)
		}
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "mine"), 0o700); err != nil {
		t.Fatal(err)
	}
	refuses := func(o scaffold.Options, want string) {
		t.Helper()
		o.Versions = []string{"v1.0.0"}
		if _, err := scaffold.Write(dir, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", o, err, want)
		}
	}
	for _, name := range []string{"", "../x", "Big", "1st", "a b", strings.Repeat("x", 65)} {
		refuses(scaffold.Options{Name: name}, "cannot name")
	}
	for _, define := range bundled.Definitions() {
		refuses(scaffold.Options{Name: define().Name()}, "choose another name")
	}
	refuses(scaffold.Options{Name: "mine"}, "exists already")
	refuses(scaffold.Options{Name: "x", Module: "a\"b"}, "--module")
	refuses(scaffold.Options{Name: "x", Checkout: "."}, "not the top of a checkout")
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); len(left) != 1 {
		t.Errorf("the folder has %q, want what it had", left)
	}
}
