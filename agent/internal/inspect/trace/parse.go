package trace

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// lookup is one search of a table.
type lookup struct {
	// parent made the search, or output to the patch port that leads here.
	parent   *lookup
	bridge   string
	table    flow.Table
	missed   bool
	match    string
	priority uint16
	cookie   flow.Cookie
	// lines holds the actions taken, among the switch's remarks, which start with "->" or ">>".
	lines []string

	// These are filled in once the whole way is known.
	control.TraceStep
	scopes []cookie.Scope
	filter filter
}

// pass is a packet's way up to its end, or up to conntrack.
type pass struct {
	lookups  []*lookup
	forks    []fork
	datapath string
}

// fork is where a copy of the packet goes on after conntrack.
type fork struct {
	from  *lookup
	table string
	// packet is as the switch prints it, and beforeNAT holds the fields that NAT has changed.
	packet, beforeNAT string
}

var (
	lookupLine = regexp.MustCompile(`^(\d+)\. (?:No match.*|(?:(.*), )?priority (\d+)(?:, cookie (0x[0-9a-f]+))?|.*)$`)
	bridgeLine = regexp.MustCompile(`^bridge\("(.*)"\)$`)
	forkLine   = regexp.MustCompile(`^-> A clone of the packet is forked.* at table (\d+)`)
)

// parse reads the output of ofproto/trace. Of what follows the first pass it takes only the packets, as the
// switch traces them without their connection's tuple, and names the wrong bridge after a patch port.
func parse(text string) (pass, error) {
	first, rest, _ := strings.Cut(text, "\nFinal flow:")
	p := parseTree(first)
	forks, ended := p.forks, false
	for line := range strings.Lines(rest) {
		switch label, value, _ := strings.Cut(strings.TrimSpace(line), ": "); {
		case label == "Datapath actions" && !ended:
			p.datapath, ended = value, true
		case label == "Initial flow" && len(forks) > 0:
			forks[0].beforeNAT = value
		case label == "Flow" && len(forks) > 0:
			forks[0].packet, forks = value, forks[1:]
		}
	}
	if !ended || len(forks) > 0 {
		return p, errors.New("the output of ovs-appctl ofproto/trace is not understood; run that by hand")
	}
	return p, nil
}

// parseTree undoes the switch's indentation. The children of a node stand at an even level if they are the last
// and can have children of their own, and otherwise at the odd level after it, with theirs one further in.
func parseTree(text string) (p pass) {
	type node struct {
		bridge string
		lookup *lookup
	}
	open := []node{{}}
	for line := range strings.Lines(text) {
		level := (len(line) - len(strings.TrimLeft(line, " "))) / 4
		line = strings.TrimSpace(line)
		if strings.Trim(line, "-") == "" {
			continue
		}
		depth := min(level/2, len(open)-1)
		n := open[depth]
		if m := bridgeLine.FindStringSubmatch(line); m != nil {
			n.bridge = m[1]
		} else if m := lookupLine.FindStringSubmatch(line); m != nil {
			table, _ := strconv.ParseUint(m[1], 10, 8)
			priority, _ := strconv.ParseUint(m[3], 10, 16)
			c, _ := strconv.ParseUint(m[4], 0, 64)
			// The switch shows some misses as a hit on a hidden flow of its own.
			missed := m[3] == "" || m[2] == "reg0=0x2" && priority == 0 && c == 0
			n.lookup = &lookup{
				parent: n.lookup, bridge: n.bridge, table: flow.Table(table), missed: missed,
				match: m[2], priority: uint16(priority), cookie: flow.Cookie(c),
			}
			p.lookups = append(p.lookups, n.lookup)
		} else if !strings.HasPrefix(line, "bucket ") {
			if n.lookup != nil {
				n.lookup.lines = append(n.lookup.lines, line)
				if m := forkLine.FindStringSubmatch(line); m != nil {
					p.forks = append(p.forks, fork{from: n.lookup, table: m[1]})
				}
			}
			continue
		}
		open = append(open[:depth+level%2], n)
	}
	return p
}

func fieldsOf(packet string) map[string]string {
	fields := map[string]string{}
	for term := range strings.SplitSeq(packet, ",") {
		name, value, _ := strings.Cut(term, "=")
		fields[name] = value
	}
	return fields
}

// resumed returns the packet as conntrack hands it back at the start of a connection, in the syntax that the
// switch reads, which is not quite the one that it prints.
func (f fork) resumed(p packet) string {
	now, was := fieldsOf(f.packet), fieldsOf(f.packet+","+f.beforeNAT)
	src, dst, ctPrefix := "nw_src", "nw_dst", "ct_nw_"
	if p.dst.Is6() {
		src, dst, ctPrefix = "ipv6_src", "ipv6_dst", "ct_ipv6_"
	}
	transport := p.transportFields()
	renamed := map[string]string{"tp_src": transport[0], "tp_dst": transport[1], "icmp_type": transport[0], "icmp_code": transport[1]}
	var terms []string
	for term := range strings.SplitSeq(f.packet, ",") {
		switch name, value, _ := strings.Cut(term, "="); {
		case name == "recirc_id", name == "eth", name == "vlan_tci1", name == "packet_type", strings.HasPrefix(name, "gtpu_"):
		case strings.HasPrefix(name, "tun_") && name != "tun_id":
		case strings.HasPrefix(name, "ct_") && name != "ct_zone" && name != "ct_mark" && name != "ct_label":
		case renamed[name] != "":
			terms = append(terms, renamed[name]+"="+value)
		default:
			terms = append(terms, term)
		}
	}
	state := "new|trk"
	if now[src] != was[src] {
		state += "|snat"
	}
	if now[dst] != was[dst] {
		state += "|dnat"
	}
	ports := [2]string{was["tp_src"], was["tp_dst"]}
	if p.protocol == icmp {
		ports = [2]string{now["icmp_type"], now["icmp_code"]}
	}
	return strings.Join(append(terms, "ct_state="+state, ctPrefix+"src="+was[src], ctPrefix+"dst="+was[dst],
		"ct_nw_proto="+strconv.Itoa(p.protocolNumber()), "ct_tp_src="+ports[0], "ct_tp_dst="+ports[1]), ",")
}

// datapathOutputs returns the port numbers among datapath actions, but not those of the underlay that a packet
// goes to once it is in a tunnel.
func datapathOutputs(actions string) (ports []string) {
	depth, start := 0, 0
	for i, c := range actions + "," {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			action := actions[start:i]
			start = i + 1
			if inner, ok := strings.CutPrefix(action, "clone("); ok {
				ports = append(ports, datapathOutputs(strings.TrimSuffix(inner, ")"))...)
			} else if strings.HasPrefix(action, "tnl_push(") {
				return ports
			} else if _, err := strconv.Atoi(action); err == nil {
				ports = append(ports, action)
			}
		}
	}
	return ports
}

var datapathPortLine = regexp.MustCompile(`^    (.+) \d+/(\d+): `)

// datapathPorts reads dpif/show, and names the ports of the datapath that has this bridge.
func datapathPorts(text, bridge string) map[string]string {
	names, found := map[string]string{}, false
	for line := range strings.Lines(text) {
		if m := datapathPortLine.FindStringSubmatch(line); m != nil {
			names[m[2]] = m[1]
		} else if line[0] == ' ' {
			found = found || strings.TrimSpace(line) == bridge+":"
		} else if found {
			break
		} else {
			clear(names)
		}
	}
	return names
}
