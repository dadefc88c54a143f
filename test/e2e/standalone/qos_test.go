package standalone_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	qosOn        = mappings + "[agent]\nextensions = qos\n"
	qosUserspace = qosOn + "[ovs]\ndatapath_type = netdev\n"

	qosIngress = "{type: bandwidth_limit, direction: ingress, max_kbps: 50000, max_burst_kbps: 400}"
	qosLimits  = "{type: bandwidth_limit, max_kbps: 1001}, " + qosIngress
	qosMinimum = "{type: minimum_bandwidth, min_kbps: 300}"
	qosMark    = "{type: dscp_marking, dscp_mark: 46}"
	qosPackets = "{type: packet_rate_limit, max_kpps: 2}, {type: packet_rate_limit, direction: ingress, max_kpps: 3, max_burst_kpps: 1}"
	qosAll     = qosLimits + ", " + qosMinimum + ", " + qosMark + ", " + qosPackets

	qosShaped   = "a1 linux-htb {max-rate=34359738367} 0={burst=400000, max-rate=50000000}"
	qosReserved = "up1 linux-htb {max-rate=34359738367} %d={max-rate=34359738367, min-rate=300000}"
)

// qosNetwork gives a1 a policy with these rules, and a2 none.
func qosNetwork(rules string) string {
	return providers + a1.On("a", "qos_policy_id: gold") + a2.On("a") + "qos_policies:\n  - {id: gold, rules: [" + rules + "]}\n"
}

func (h host) qosList(table, columns string) (rows [][]string) {
	for line := range strings.Lines(h.Vsctl("--format=csv", "--no-headings", "--columns="+columns, "list", table)) {
		rows = append(rows, strings.SplitN(strings.TrimSpace(strings.ReplaceAll(line, `"`, "")), ",", strings.Count(columns, ",")+1))
	}
	return rows
}

// qosRows describes each port's policing and QoS row, and counts the QoS and Queue rows.
func (h host) qosRows() (lines []string, rows int) {
	for _, row := range h.qosList("Interface", "name,ingress_policing_rate,ingress_policing_burst") {
		if row[1] != "0" || row[2] != "0" {
			lines = append(lines, fmt.Sprintf("%s policed %s/%s", row[0], row[1], row[2]))
		}
	}
	text := map[string]string{}
	for _, row := range h.qosList("Queue", "_uuid,other_config") {
		text[row[0]] = row[1]
	}
	for _, row := range h.qosList("QoS", "_uuid,type,other_config") {
		text[row[0]] = row[1] + " " + row[2]
	}
	for _, row := range h.qosList("QoS", "_uuid,queues") {
		for _, pair := range strings.Fields(strings.NewReplacer("{", "", "}", "", ",", "").Replace(row[1])) {
			number, uuid, _ := strings.Cut(pair, "=")
			text[row[0]] += " " + number + "=" + text[uuid]
		}
	}
	for _, row := range h.qosList("Port", "name,qos") {
		if row[1] != "[]" {
			lines = append(lines, row[0]+" "+text[row[1]])
		}
	}
	slices.Sort(lines)
	return lines, len(text)
}

func (h host) qosAwait(rows int, want ...string) {
	h.t.Helper()
	var last string
	defer func() {
		if h.t.Failed() {
			h.t.Logf("last seen: %s", last)
		}
	}()
	slices.Sort(want)
	testlab.Eventually(h.t, fmt.Sprintf("%d rows, with %q", rows, want), func() bool {
		lines, count := h.qosRows()
		last = fmt.Sprintf("%d rows, with %q", count, lines)
		return count == rows && slices.Equal(lines, want)
	})
}

func (h host) qosAwaitAll() {
	h.t.Helper()
	h.qosAwait(4, "a1 policed 1001/800", qosShaped, fmt.Sprintf(qosReserved, h.OFPort("a1")))
}

func (h host) qosMeters() int {
	return strings.Count(h.Ofctl("-OOpenFlow13", "dump-meters", "br-int"), "meter=")
}

// qosDSCP returns the mark with which a guest's packet reaches another.
func (h host) qosDSCP(from, to testlab.Endpoint) byte {
	h.t.Helper()
	h.Appctl("revalidator/purge")
	sent := testlab.TCP(from, to, 80)
	h.Send(from.Name, sent)
	seen := testlab.Find(h.Received(to.Name), sent)
	h.check(seen != nil, "%s does not reach %s", from.Name, to.Name)
	return seen[15] >> 2
}

func (h host) qosWrites() string { return h.Vsctl("get", "Open_vSwitch", ".", "next_cfg") }

func TestQoSFollowsItsPolicy(t *testing.T) {
	for _, firewall := range []string{"noop", "openvswitch"} {
		t.Run(firewall, func(t *testing.T) {
			open := strings.NewReplacer("segmentation_id: 210", "segmentation_id: 210, port_security_enabled: false")
			h := newHost(t, qosOn+"[securitygroup]\nfirewall_driver = "+firewall, open.Replace(qosNetwork(qosAll))).addUplinks().wire(a1, a2)
			h.qosAwaitAll()
			h.AwaitReady()
			h.check(h.qosDSCP(a1, a2) == 46 && h.qosDSCP(a2, a1) == 0, "only a1's packets should be marked")
			h.check(h.qosMeters() == 2, "%d meters, want 2", h.qosMeters())
			h.expectUplink(a1, "up1", 210)
			// The dummy datapath takes a queue's number for the priority.
			trace := h.Appctl("ofproto/trace", "br-int", fmt.Sprintf("in_port=a1,tcp,dl_src=%s,dl_dst=%s", a1.MAC, outsider.MAC))
			_, actions, _ := strings.Cut(trace, "Datapath actions:")
			h.check(strings.Contains(actions, fmt.Sprintf("skb_priority(%#x)", h.OFPort("a1"))), "no queue is chosen in %s", actions)

			h.Agent.Stop()
			before := h.qosWrites()
			h.Start()
			h.expectWritten(0, 0)
			h.check(h.qosWrites() == before, "an unchanged restart wrote to OVSDB")

			row := h.Vsctl("get", "Port", "a1", "qos")
			h.Write("network.yaml", open.Replace(qosNetwork("{type: dscp_marking, dscp_mark: 8}, {type: bandwidth_limit, direction: ingress, max_kbps: 7}")))
			h.qosAwait(2, "a1 linux-htb {max-rate=34359738367} 0={burst=0, max-rate=7000}")
			h.check(h.Vsctl("get", "Port", "a1", "qos") == row, "the QoS row was not changed in place")
			testlab.Eventually(t, "the new mark, and no meter", func() bool { return h.qosDSCP(a1, a2) == 8 && h.qosMeters() == 0 })
		})
	}
}

func TestQoSGoes(t *testing.T) {
	for name, end := range map[string]func(host){
		"with its rules":                 func(h host) { h.Write("network.yaml", qosNetwork("")) },
		"E4 with the interface":          func(h host) { h.Unplug("a1") },
		"with the port":                  func(h host) { h.Write("network.yaml", providers+a2.On("a")) },
		"with its rules, while down":     func(h host) { h.Agent.Stop(); h.Write("network.yaml", qosNetwork("")); h.Start() },
		"with the interface, while down": func(h host) { h.Agent.Stop(); h.Unplug("a1"); h.Start() },
		"with the port, while down":      func(h host) { h.Agent.Stop(); h.Write("network.yaml", providers+a2.On("a")); h.Start() },
		"with the extension": func(h host) {
			h.Agent.Stop()
			h.Configure(mappings)
			h.Start()
			h.qosAwait(0)
			h.AwaitProblem("add qos to [agent] extensions")
			h.Write("network.yaml", providers+a1.On("a")+a2.On("a"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, qosOn, qosNetwork(qosAll)).addUplinks().wire(a1, a2)
			h.qosAwaitAll()
			end(h)
			h.qosAwait(0)
			h.awaitFlows(0, "br-int", "ip_dscp")
			testlab.Eventually(t, "the meters to go", func() bool { return h.qosMeters() == 0 })
			h.AwaitReady()
			h.check(testlab.CountLines(h.Agent.Log(), "ERROR") == 0, "the log has errors")
		})
	}
}

func TestQoSIsMended(t *testing.T) {
	h := newHost(t, qosOn, qosNetwork(qosAll)).addUplinks().wire(a1, a2)
	for _, damage := range []func(){
		func() { h.Vsctl("clear", "Port", "a1", "qos", "--", "clear", "Port", "up1", "qos") },
		func() { h.Vsctl("set", "Interface", "a1", "ingress_policing_rate=5") },
		func() { h.Vsctl("set", "Queue", h.Vsctl("get", "QoS", "a1", "queues:0"), "other_config:max-rate=1") },
		func() { h.Vsctl("clear", "QoS", "up1", "queues", "--", "set", "QoS", "a1", "type=linux-noop") },
		func() { h.Unplug("up1"); h.Plug("br-phys1", "up1", "", "") },
		func() { h.Unplug("a1"); h.PlugGuests(a1); h.AwaitActive("a1") },
		func() { h.OVSDB.Restart(); h.Vsctl("clear", "Port", "a1", "qos") },
	} {
		h.qosAwaitAll()
		damage()
	}
	h.qosAwaitAll()
	h.AwaitReady()
}

func TestQoSLeavesTheOperatorsRows(t *testing.T) {
	h := newHost(t, qosOn, qosNetwork("")).addUplinks().wire(a1, a2)
	h.Vsctl("--", "--id=@q", "create", "Queue", "other_config:max-rate=9", "--", "--id=@qos", "create", "QoS", "type=linux-hfsc", "queues:0=@q",
		"--", "create", "QoS", "type=linux-sfq", "--", "create", "Queue", "other_config:priority=1",
		"--", "set", "Port", "a1", "qos=@qos", "--", "set", "Port", "a2", "qos=@qos", "--", "set", "Port", "up1", "qos=@qos",
		"--", "set", "Interface", "a1", "ingress_policing_rate=5", "--", "set", "Interface", "a2", "ingress_policing_rate=6")
	const theirs = " linux-hfsc {} 0={max-rate=9}"
	h.Write("network.yaml", qosNetwork(qosAll))
	h.AwaitProblem("port a1", "someone else polices a1", "a1 has someone else's QoS row", "up1 has someone else's QoS row")
	h.Agent.Stop()
	h.Start()
	h.qosAwait(4, "a1"+theirs, "a2"+theirs, "up1"+theirs, "a1 policed 5/0", "a2 policed 6/0")

	h.Vsctl("clear", "Port", "a1", "qos", "--", "clear", "Port", "up1", "qos", "--", "set", "Interface", "a1", "ingress_policing_rate=0")
	h.qosAwait(8, "a2"+theirs, "a2 policed 6/0", "a1 policed 1001/800", qosShaped, fmt.Sprintf(qosReserved, h.OFPort("a1")))
	h.AwaitReady()
}

// The rows are as the Python agent writes them on the kernel's datapath.
func TestQoSInheritsNeutronsRows(t *testing.T) {
	h := newHost(t, qosOn, qosNetwork(qosAll)).addUplinks()
	h.AddBridge("br-int")
	h.PlugGuests(a1, a2)
	h.Ofctl("add-flow", "br-int", "cookie=0x1234,table=23,priority=0,actions=drop")
	add := func(id, kind, port string, number int, attach ...string) {
		h.Vsctl(append([]string{
			"--", "--id=@q", "create", "Queue", "other_config:max-rate=9", "external_ids:port=" + port, "external_ids:type=" + kind,
			fmt.Sprint("external_ids:queue-num=", number), "--", "--id=@qos", "create", "QoS", "type=linux-htb", fmt.Sprintf("queues:%d=@q", number),
			"external_ids:id=" + id, "external_ids:_type=" + kind,
		}, attach...)...)
	}
	for _, name := range []string{"a1", "a2"} {
		add(name, "bandwidth_limit", name, 0, "--", "set", "Port", name, "qos=@qos", "--", "set", "Interface", name, "ingress_policing_rate=5")
	}
	add("gone", "bandwidth_limit", "gone", 0)
	add("3b9c", "minimum_bandwidth", "a2", h.OFPort("a2"), "--", "set", "Port", "up1", "qos=@qos", "--", "set", "Port", "up2", "qos=@qos")
	row := h.Vsctl("get", "Port", "a1", "qos")
	h.Start()
	h.qosAwaitAll()
	h.check(h.Vsctl("get", "Port", "a1", "qos") == row, "a1's QoS row was not kept")
	h.AwaitReady()
}

func TestQoSMetersBandwidth(t *testing.T) {
	for name, config := range map[string]string{"userspace": qosUserspace, "by option": qosOn + "[ovs]\nqos_meter_bandwidth = true\n"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, config, qosNetwork("{type: bandwidth_limit, max_kbps: 1, max_burst_kbps: 2}")).addUplinks().wire(a1, a2)
			h.check(h.Reaches(a1, a2), "a packet within the burst is dropped")
			// This frame is larger than the burst, so no pause lets it through.
			large := func(from, to testlab.Endpoint) []byte {
				return slices.Concat(testlab.TCP(from, to, 80)[:54], make([]byte, 1000), testlab.Frame())
			}
			h.check(!h.Delivered("a1", "a2", large(a1, a2)), "a frame beyond the limit is delivered")
			h.check(h.Delivered("a2", "a1", large(a2, a1)), "the limit holds in the wrong direction")
			h.qosAwait(0)

			h.Write("network.yaml", qosNetwork("{type: bandwidth_limit, direction: ingress, max_kbps: 1, max_burst_kbps: 2}, "+qosPackets))
			h.awaitFlows(2, "br-int", "dl_dst="+a1.MAC.String(), "meter:")
			h.Appctl("revalidator/purge")
			h.check(h.Reaches(a2, a1) && h.Delivered("a1", "a2", large(a1, a2)), "a frame within the new limits is dropped")
			h.check(!h.Delivered("a2", "a1", large(a2, a1)), "a frame beyond the ingress limit is delivered")
			h.qosAwait(0)
		})
	}
}

func TestQoSSaysWhatItCannotEnforce(t *testing.T) {
	h := newHost(t, qosUserspace, qosNetwork(qosMinimum+", "+qosMark)).addUplinks().wire(a1, a2)
	h.AwaitProblem("extension qos", "port a1", "policy gold", "not enforced on the userspace datapath")
	h.check(h.qosDSCP(a1, a2) == 46, "the policy's other rule is not in force")
	h.qosAwait(0)
	h.Write("network.yaml", qosNetwork("{type: minimum_bandwidth, direction: ingress, min_kbps: 300}"))
	h.AwaitProblem("port a1", "towards the guest is not enforced")
	pair := `qos_policy_id: gold, allowed_address_pairs: [{ip_address: 203.0.113.50, mac_address: "02:00:00:00:00:01"}]`
	h.Write("network.yaml", strings.Replace(qosNetwork(qosPackets), "qos_policy_id: gold", pair, 1))
	h.AwaitProblem("port a1", "allowed address pairs")
	h.Write("network.yaml", qosNetwork(qosMark))
	h.AwaitReady()

	h.Agent.Stop()
	h.Configure(qosOn)
	h.Write("network.yaml", qosNetwork(qosMinimum))
	h.Unplug("up1")
	h.Start()
	h.AwaitProblem("port a1", "br-phys1 has no network card")
	h.Write("network.yaml", strings.Replace(qosNetwork(qosMinimum), "vlan, physical_network: physnet1, segmentation_id: 210", "local", 1))
	h.AwaitProblem("port a1", "flat and VLAN networks only")
}

func TestQoSExample(t *testing.T) {
	readme, err := os.ReadFile("../../../extensions/qos/README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(readme), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	h := newHost(t, qosOn, example).addUplinks().wire(testlab.NewEndpoint("web1", 1))
	h.qosAwait(2, "web1 policed 10000/8000", "web1 linux-htb {max-rate=34359738367} 0={burst=0, max-rate=50000000}")
}

// qosOSVIF is the line of qosRows for a1 as os-vif plugs it.
const qosOSVIF = "a1 linux-noop {}"

// qosAddOSVIFRow gives a1 a row like os-vif's, and returns its UUID.
func (h host) qosAddOSVIFRow(id string) string {
	return h.Vsctl("--", "--id=@qos", "create", "QoS", "type=linux-noop", "external_ids:_type=linux-noop", "external_ids:id="+id,
		"--", "set", "Port", "a1", "qos=@qos")
}

func TestQoSGivesOSVIFsRowBack(t *testing.T) {
	for name, end := range map[string]func(host){
		"with the limit":             func(h host) { h.Write("network.yaml", qosNetwork("")) },
		"with the limit, while down": func(h host) { h.Agent.Stop(); h.Write("network.yaml", qosNetwork("")); h.Start() },
		"with the port":              func(h host) { h.Write("network.yaml", providers+a2.On("a")) },
		"with the extension":         func(h host) { h.Agent.Stop(); h.Configure(mappings); h.Start() },
		"once the switch has removed the limit, over a restart": func(h host) {
			h.Vswitchd.Freeze()
			h.Write("network.yaml", qosNetwork(""))
			h.qosAwait(2, "a1  {}")
			h.Agent.Kill()
			h.Vswitchd.Thaw()
			h.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, qosOn, qosNetwork("")).addUplinks().wire(a1, a2)
			row := h.qosAddOSVIFRow("any")
			before := h.Vsctl("list", "QoS", row)
			h.Write("network.yaml", qosNetwork(qosIngress))
			h.qosAwait(3, qosShaped)
			h.AwaitReady()

			h.Agent.Stop()
			writes := h.qosWrites()
			h.Start()
			h.check(h.qosWrites() == writes, "an unchanged restart wrote to OVSDB")

			end(h)
			h.qosAwait(1, qosOSVIF)
			h.check(h.Vsctl("list", "QoS") == before, "os-vif's row has changed")
		})
	}
}

func TestQoSGivesOSVIFsRowBackAfterPython(t *testing.T) {
	// This is what os-vif derives from the name a1.
	const id = "c1dbfb4a-5efb-580f-87d7-12a722ff7577"
	for name, replace := range map[string][]string{
		"with a limit": {
			"--", "--id=@q", "create", "Queue", "external_ids:port=a1", "external_ids:type=bandwidth_limit", "external_ids:queue-num=0",
			"--", "--id=@qos", "create", "QoS", "type=linux-htb", "queues:0=@q", "external_ids:id=a1", "external_ids:_type=bandwidth_limit",
			"--", "set", "Port", "a1", "qos=@qos",
		},
		"after a limit": {"clear", "Port", "a1", "qos"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, qosOn, qosNetwork("")).addUplinks()
			h.AddBridge("br-int")
			h.PlugGuests(a1, a2)
			h.Ofctl("add-flow", "br-int", "cookie=0x1234,table=23,priority=0,actions=drop")
			h.qosAddOSVIFRow(id)
			h.Vsctl(replace...)
			h.Start()
			h.qosAwait(1, qosOSVIF)
		})
	}
}

func TestQoSLeavesOSVIFsRowOnceTheOperatorHasEditedIt(t *testing.T) {
	h := newHost(t, qosOn, qosNetwork("")).addUplinks().wire(a1, a2)
	row := h.qosAddOSVIFRow("any")
	h.Vsctl("set", "QoS", row, "other_config:max-rate=9")
	h.Write("network.yaml", qosNetwork(qosIngress))
	h.AwaitProblem("port a1", "a1 has someone else's QoS row")
	h.qosAwait(1, "a1 linux-noop {max-rate=9}")

	h.Vsctl("clear", "QoS", row, "other_config")
	h.qosAwait(3, qosShaped)
	h.AwaitReady()
}
