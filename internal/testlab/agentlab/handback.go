package agentlab

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab"
)

var (
	ownTable  = regexp.MustCompile(`(?:^|, )table=(\d+),`)
	nextTable = regexp.MustCompile(`(?:resubmit\([^,]*,|goto_table:|[(,]table=)(\d+)`)
)

func tablesIn(pattern *regexp.Regexp, line string) (tables []flow.Table) {
	for _, found := range pattern.FindAllStringSubmatch(line, -1) {
		n, _ := strconv.ParseUint(found[1], 10, 8) // The pattern has only digits there.
		tables = append(tables, flow.Table(n))
	}
	return tables
}

func tableOf(line string) flow.Table {
	return append(tablesIn(ownTable, line), pipeline.Entry)[0]
}

func roleOf(bridge string) pipeline.Role {
	switch bridge {
	case "br-int":
		return pipeline.Integration
	case "br-tun":
		return pipeline.Tunnel
	}
	return pipeline.Physical
}

// AwaitHandBack waits until the Python agent has removed our flows. Zed's removes a cookie from every table.
// Later ones clean only their own tables, so no flow of theirs may lead to a table where ours stay.
func (h *Compute) AwaitHandBack() {
	h.T.Helper()
	for _, bridge := range Bridges {
		var ours, others []string
		testlab.Eventually(h.T, "the Python agent to remove our flows from "+bridge, func() bool {
			ours, others = ByAuthor(h.Flows(bridge))
			return !slices.ContainsFunc(ours, func(f string) bool {
				return !testlab.CurrentRelease.Present || pipeline.SweptByNeutron(roleOf(bridge), tableOf(f))
			})
		})
		left := set.Set[flow.Table]{}
		for _, f := range ours {
			left.Add(tableOf(f))
		}
		for _, f := range others {
			if slices.ContainsFunc(tablesIn(nextTable, f), left.Has) {
				h.T.Fatalf("on %s, this leads to flows of ours: %s", bridge, f)
			}
		}
	}
}

// IgnoreTunnelPorts is for comparing Rows across a change of agents, as each has tunnel ports of its own kind.
var IgnoreTunnelPorts = cmpopts.IgnoreSliceElements(regexp.MustCompile(`^(l2agent-)?(gre|vxlan|geneve)\b`).MatchString)

var peerPort = regexp.MustCompile(`(?m)^(gre|vxlan|geneve)-`)

// AwaitOwnTunnelPorts waits until our agent has removed the ports for single peers, and its flows for them.
func AwaitOwnTunnelPorts(t testlab.T, sw *testlab.Switch) {
	t.Helper()
	testlab.Eventually(t, "the ports for single peers to go", func() bool {
		ports, noTunnels := sw.TryVsctl("list-ports", "br-tun")
		return noTunnels != nil || !peerPort.MatchString(ports) &&
			testlab.CountLines(sw.Flows("br-tun", "table=0"), "in_port=", "goto_table:123") == strings.Count(ports, "l2agent-")
	})
}
