package limits_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

type badFile struct{ name, content, want string }

func (h host) expectRefusals(file, good string, cases []badFile) {
	h.t.Helper()
	for _, c := range cases {
		h.Write(file, c.content)
		h.awaitProblem(c.name, c.want)
		h.Write(file, good)
		h.awaitProblem("the file mended after "+c.name, "")
	}
	if size := len(h.Agent.Log()); size > mib {
		h.t.Errorf("the log has grown to %d bytes", size)
	}
}

// padded fills text up to size with comments.
func padded(text string, size int) string {
	line := "#" + strings.Repeat("x", 98) + "\n"
	return (text + strings.Repeat(line, (size-len(text))/len(line)+1))[:size]
}

// mergeBomb is a port that merges a list, each item of which merges the one before it thirty times.
func mergeBomb() string {
	text := "ports:\n- <<:\n  - &p0 {name: x}\n"
	for i := 1; i < 8; i++ {
		text += fmt.Sprintf("  - &p%d {<<: [%s]}\n", i, strings.Repeat(fmt.Sprintf("*p%d,", i-1), 30))
	}
	return text
}

// densestNetwork has the most nodes that the parser is let make. It is no valid description.
func densestNetwork() string { return "ports: {" + strings.Repeat("a,", 999_990) + "}" }

func TestNetworkFilePastItsLimits(t *testing.T) {
	startHost(t, refusalCap, options).expectRefusals("network.yaml", network, []badFile{
		{"a file too large", padded(network, 16*mib+1), "limit of 16 MiB"},
		{"an alias bomb", mergeBomb(), "limit of 2000000 values"},
		{"deep brackets", "ports: " + strings.Repeat("[", 500_000), "max depth of 10000"},
		{"deep dashes", "ports:\n" + strings.Repeat("- ", 500_000), "max depth of 10000"},
		{"a merge of itself", "ports: [&p {<<: *p}]", "limit of 8"},
		{"too many items", "ports: [" + strings.Repeat("a,", 7*mib) + "]", "limit of 1000000 fields"},
		{"too many items, parted by NEL", "ports:\n" + strings.Repeat("-\u0085", 5*mib), "limit of 1000000 fields"},
	})
}

func TestStaticFlowsPastTheirLimits(t *testing.T) {
	entry := func(flow string) string { return "- bridge: br-int\n  flow: " + flow + "\n" }
	startHost(t, refusalCap, options).expectRefusals("static-flows.yaml", noMail, []badFile{
		{"a file too large", padded(noMail, 32*mib+1), "limit of 33554432"},
		{"an alias bomb", "- &e {bridge: br-int, flow: " + strings.Repeat("a ", mib/2) + "}\n" + strings.Repeat("-  *e\n", 20_000), "limit of 32 MiB"},
		{"deep brackets", strings.Repeat("[", 500_000), "max depth of 10000"},
		{"too many items", "[" + strings.Repeat("a,", 15*mib) + "]", "limit of 1000000 fields"},
		{"too many entries", strings.Repeat("- a\n", 7*mib), "limit of 1000000 entries"},
		{"a huge flow", entry("actions=" + strings.Repeat("output:1,", 2*mib) + "drop"), "limit for one flow is 1048576"},
		{"a flow too long for a message", entry("actions=" + strings.Repeat("output:1,", 100_000) + "output:1"), "65,535 bytes"},
		{"deep actions", entry("actions=" + strings.Repeat("clone(", 100_000) + strings.Repeat(")", 100_000)), "more than 32 deep"},
		{"a huge name", "- bridge: " + strings.Repeat("x", 2*mib) + "\n  flow: actions=drop\n", "not open to extensions"},
	})
}

func TestFilesJustWithinTheirLimits(t *testing.T) {
	h := startHost(t, fullCap, options)
	h.expectRefusals("network.yaml", network, []badFile{{"the densest file", densestNetwork(), "ports is a list"}})
	h.expectRefusals("static-flows.yaml", noMail, []badFile{{"the densest file", "{" + strings.Repeat("a,", 999_990) + "}", "is not expected here"}})

	c := testlab.NewEndpoint("c", 3)
	var many strings.Builder
	for i := range 70_000 {
		fmt.Fprintf(&many, "  - {id: p%d, network_id: n, host: other, mac_address: 'fa:16:3f:%02x:%02x:%02x'}\n", i, i>>16, i>>8&0xff, i&0xff)
	}
	h.Write("network.yaml", padded(network+c.On("n")+many.String(), 16*mib))
	h.Write("static-flows.yaml", padded(noMail+strings.ReplaceAll(noMail, "25", "26"), 32*mib))
	h.PlugGuests(c)
	testlab.Within(t, 4*testlab.Patience, "the largest files to be in force", func() bool {
		return !h.Agent.Running() || h.Reaches(a, c) && !h.Delivered(a.Name, c.Name, testlab.TCP(a, c, 26))
	})
	h.expectWell("the largest files")
}

// The configuration is read only at the start, so there it is the switch that keeps the last good state.
func TestConfigurationLimits(t *testing.T) {
	h := startHost(t, refusalCap, options)
	h.Agent.Stop()
	bomb := "[DEFAULT]\nlog_file = $v9\nv0 = x\n"
	for i := 1; i < 10; i++ {
		bomb += fmt.Sprintf("v%d = %s\n", i, strings.Repeat(fmt.Sprintf("${v%d}", i-1), 10))
	}
	for _, c := range []badFile{
		{"a file too large", padded("", 4*mib), "limit of 4 MiB"},
		{"references that multiply", bomb, "more than 200"},
		{"references to a long value", "[DEFAULT]\nv = " + strings.Repeat("x", mib-1) + "\nlog_file = " + strings.Repeat("${v}", 199), "longer than 1 MiB"},
		{"too many options", "[x]\n" + strings.Repeat("a=1\n", mib-1000), "limit of 5000 options"},
		{"too many items", "[agent]\nextensions = " + strings.Repeat("a,", 100_000), "limit of 10000 items"},
	} {
		h.Configure(c.content)
		out, err := capped(h.Command(program), refusalCap).CombinedOutput()
		if err == nil || !strings.Contains(string(out), c.want) || len(out) > 64<<10 {
			t.Errorf("%s gives %v and %d bytes, want %q in: %.1000s", c.name, err, len(out), c.want, out)
		}
		h.expectTraffic(c.name)
	}
	h.Configure(padded(options, 4*mib-1000))
	h.Start()
	h.awaitProblem("the largest file", "")
}
