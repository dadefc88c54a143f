package agentlab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/testlab"
)

// DryRunResult is what "l2agent --dry-run" has said.
type DryRunResult struct {
	Report, Log string
	Code        int
	// flows is what each bridge would have: those found, edited as the report says.
	flows []string
}

// DryRun runs cmd, which is the agent with --dry-run, and fails the test if the switch has changed by its end.
func DryRun(t testlab.T, sw *testlab.Switch, cmd *exec.Cmd) DryRunResult {
	t.Helper()
	// The file grows with each transaction that changes a stored column.
	state := func() []string {
		db, err := os.Stat(sw.Path("conf.db"))
		testlab.Check(t, err)
		all := append(flowsOf(t, sw, true), fmt.Sprint(db.Size(), " bytes in the database"))
		for bridge := range strings.FieldsSeq(sw.Vsctl("list-br")) {
			all = append(all, sw.Ofctl("-O", "OpenFlow13", "dump-meters", bridge), sw.Ofctl("-O", "OpenFlow13", "dump-groups", bridge))
		}
		return all
	}
	before := state()
	var report, log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &report, &log
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatalf("%v", err)
	}
	if diff := cmp.Diff(before, state()); diff != "" {
		t.Fatalf("the dry run changed the switch:\n%s", diff)
	}
	f := DryRunResult{Report: report.String(), Log: log.String(), Code: cmd.ProcessState.ExitCode(), flows: flowsOf(t, sw, false)}
	for line := range strings.Lines(f.Report) {
		parts := strings.SplitN(line, " ", 4)
		if parts[0] != "flow" || isLearned(line) {
			continue
		}
		text := canonical(t, parts[1], parts[3], false)
		if parts[2] == "+" || parts[2] == ">" {
			f.flows = append(f.flows, text)
		} else if i := slices.Index(f.flows, text); i >= 0 {
			f.flows = slices.Delete(f.flows, i, i+1)
		} else {
			t.Fatalf("the dry run would remove a flow that is not there: %s", line)
		}
	}
	slices.Sort(f.flows)
	return f
}

// String is the report less its flows, and the log.
func (f DryRunResult) String() string {
	lines := slices.DeleteFunc(strings.Split(f.Report, "\n"), func(line string) bool { return strings.HasPrefix(line, "flow ") })
	return fmt.Sprintf("exit code %d\n%s\n%s", f.Code, strings.Join(lines, "\n"), f.Log)
}

// Compare fails the test unless the switch has just the flows that were predicted, cookies and learned flows aside.
func (f DryRunResult) Compare(t testlab.T, sw *testlab.Switch) {
	t.Helper()
	AwaitOwnTunnelPorts(t, sw)
	if diff := cmp.Diff(f.flows, flowsOf(t, sw, false)); diff != "" {
		t.Fatalf("the flows are not those that the dry run predicted:\n%s", diff)
	}
}

func isLearned(line string) bool {
	head, _, _ := strings.Cut(line, "actions=")
	return strings.Contains(head, "hard_timeout=")
}

func flowsOf(t testlab.T, sw *testlab.Switch, cookies bool) (flows []string) {
	for bridge := range strings.FieldsSeq(sw.Vsctl("list-br")) {
		for line := range strings.Lines(sw.Ofctl("-O", "OpenFlow14", "--no-stats", "--no-names", "dump-flows", bridge)) {
			if !isLearned(line) {
				flows = append(flows, canonical(t, bridge, line, cookies))
			}
		}
	}
	slices.Sort(flows)
	return flows
}

func canonical(t testlab.T, bridge, text string, cookie bool) string {
	f, err := flow.Parse(strings.TrimSpace(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	if !cookie {
		f.Cookie = 0
	}
	return bridge + " " + f.String()
}
