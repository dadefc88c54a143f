package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// fresh is the judge of a host's switch: a new agent on an empty switch, which reads the model from YAML and so
// shares no cache with the host's. It is given the host's rows, which carry the allocated numbers, and no flow.
type fresh struct {
	*agentlab.Host
	// input is what it was last started with.
	input string
}

// isUnexpected is false for the foreign flow that the soak has planted, which the agent is right to name.
func isUnexpected(problem string) bool {
	return testlab.CountLines(problem+"\n", "a foreign flow", "dl_type=0x88b5") == 0
}

func (c *cloud) checkAgainstFresh(h *host) error {
	ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
	defer cancel()
	if status, err := h.Status(ctx); err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	} else if !status.Synced || slices.ContainsFunc(status.Problems, isUnexpected) {
		return fmt.Errorf("%s: the agent is %s with the problems %q", h.Name, status.State, status.Problems)
	}
	rows := readRows(h.T, h.Switch)
	network := c.describe(h)
	if input := fmt.Sprint(rows, network); input != h.fresh.input {
		h.fresh.input = input
		h.fresh.start(h, rows, network)
	}
	got, want := contents(h.Switch, rows), contents(h.fresh.Switch, readRows(h.T, h.fresh.Switch))
	if slices.Equal(got, want) {
		return nil
	}
	only := func(here, there []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(here), func(line string) bool { return slices.Contains(there, line) }), "\n")
	}
	return fmt.Errorf("%s differs from a fresh agent's switch. It has:\n%s\nand lacks:\n%s", h.Name, only(got, want), only(want, got))
}

func (f *fresh) start(like *host, rows []bridgeRow, network string) {
	f.Agent.Kill()
	var remove, add []string
	for _, br := range rows {
		remove = append(remove, "--", "--if-exists", "del-br", br.name)
		add = append(add, "--", "add-br", br.name, "--", "set", "Bridge", br.name, "datapath_type=netdev", "fail_mode=secure", "external_ids="+br.ids)
		for _, p := range br.ports {
			add = append(add, "--", "add-port", br.name, p.name, "tag="+p.tag, "vlan_mode="+p.mode, "trunks="+p.trunks, "other_config="+p.config,
				"--", "set", "Interface", p.name, "type="+p.kind, "options="+p.options, "external_ids="+p.ids)
			if p.number != "[]" && p.number != "-1" {
				add = append(add, "ofport_request="+p.number)
			}
		}
	}
	f.Vsctl(remove...)
	f.Vsctl(add...)
	f.Configure(fmt.Sprintf("%ssaved_state_max_age = 0\ntunnel_types = vxlan,gre,geneve\nl2_population = true\narp_responder = true\n[DEFAULT]\nhost = %s\n"+
		"[ovs]\nlocal_ip = %s\ndatapath_type = netdev\nbridge_mappings = physnet1:br-phys,physnet2:br-phys2\n"+
		"[securitygroup]\nfirewall_driver = openvswitch\n", sharedSettings, like.Name, like.TunnelIP))
	f.Write("network.yaml", network)
	f.Start()
}

// bridgeRow and portRow hold values as ovs-vsctl prints and takes them.
type bridgeRow struct {
	name, ids string
	ports     []portRow
}

type portRow struct{ name, tag, mode, trunks, config, kind, options, ids, number string }

// stateMark is the random mark of saved state, of which the fresh agent keeps none.
var stateMark = regexp.MustCompile(`, l2agent-state=[^,}]*|l2agent-state=[^,}]*(, )?`)

func readRows(t testlab.T, sw *testlab.Switch) (rows []bridgeRow) {
	tables := strings.Split(sw.Vsctl("--format=csv", "--data=string", "--no-headings",
		"--", "--columns=name,external_ids,ports", "list", "Bridge",
		"--", "--columns=name,tag,vlan_mode,trunks,other_config,_uuid", "list", "Port",
		"--", "--columns=name,type,options,external_ids,ofport", "list", "Interface"), "\n\n")
	read := func(table string) [][]string {
		records, err := csv.NewReader(strings.NewReader(table)).ReadAll()
		testlab.Check(t, err)
		slices.SortFunc(records, slices.Compare)
		return records
	}
	bridges, ports, interfaces := read(tables[0]), read(tables[1]), read(tables[2])
	for _, b := range bridges {
		br := bridgeRow{name: b[0], ids: stateMark.ReplaceAllString(b[1], "")}
		for n, p := range ports {
			if i := interfaces[n]; strings.Contains(b[2], p[5]) && p[0] != br.name {
				br.ports = append(br.ports, portRow{p[0], p[1], p[2], p[3], p[4], i[1], i[2], i[3], i[4]})
			}
		}
		if slices.Contains(agentlab.Bridges, br.name) {
			rows = append(rows, br)
		}
	}
	return rows
}

// contents lists a switch's rows, flows, groups and meters, without learned flows and the operator's.
func contents(sw *testlab.Switch, rows []bridgeRow) (lines []string) {
	for _, br := range rows {
		lines = append(lines, br.name+" "+br.ids)
		for _, p := range br.ports {
			lines = append(lines, fmt.Sprintf("%s %+v", br.name, p))
		}
		for line := range strings.Lines(sw.Ofctl("--no-stats", "--no-names", "dump-flows", br.name)) {
			if head, _, _ := strings.Cut(line, "actions="); !strings.Contains(head, "hard_timeout=") && !strings.Contains(head, foreignCookie) {
				lines = append(lines, br.name+" "+strings.TrimSpace(line))
			}
		}
	}
	for _, list := range []struct{ command, item string }{{"dump-meters", "meter="}, {"dump-groups", "group_id="}} {
		for _, item := range strings.Split(sw.Ofctl(list.command, "br-int"), list.item)[1:] {
			lines = append(lines, list.item+strings.Join(strings.Fields(item), " "))
		}
	}
	slices.Sort(lines)
	return lines
}
