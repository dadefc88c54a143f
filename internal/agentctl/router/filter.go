package router

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxDepth bounds the chains within chains. The kernel refuses a loop.
const maxDepth = 32

// filter puts a packet to the iptables rules of one namespace. It knows what the L3 agent writes, and gives up at
// anything else that could apply.
type filter struct {
	*Crossing
	ns    *namespace
	rules map[chainName]*chain
	// in and out are devices.
	in, out        string
	mark, connMark uint32
	// translated is true after DNAT, and redirected if that was to the router itself.
	translated, redirected bool
	// An untracked packet meets no NAT.
	untracked bool
}

// run goes through a built-in chain of some tables. Its error is a verdict, or says what is not understood.
func (f *filter) run(builtIn string, tables ...string) error {
	for _, table := range tables {
		if table == "nat" && f.untracked {
			continue
		}
		name := chainName{table, builtIn}
		accepted, err := f.runChain(name, 0)
		if err != nil {
			return err
		}
		if c := f.rules[name]; !accepted && c != nil && c.policy == "DROP" {
			return dropped("by the policy of %s in table %s of %s", builtIn, table, f.ns.name)
		}
	}
	return nil
}

func (f *filter) runChain(name chainName, depth int) (accepted bool, err error) {
	if f.rules[name] == nil {
		return false, nil
	}
	for _, r := range f.rules[name].rules {
		applies, understood := f.applies(r)
		called := chainName{name.table, r.target}
		switch {
		case !applies:
		case !understood || depth == maxDepth:
			return false, f.notUnderstood(r)
		case r.target == "RETURN":
			return false, nil
		case f.rules[called] != nil:
			accepted, err = f.runChain(called, depth+1)
		default:
			accepted, err = f.act(name.table, r)
		}
		if accepted || err != nil {
			return accepted, err
		}
	}
	return false, nil
}

func (f *filter) notUnderstood(r rule) error {
	return fmt.Errorf("this rule in %s is not understood: %s", f.ns.name, r.text)
}

// applies is true if no condition that is understood rules the packet out.
func (f *filter) applies(r rule) (applies, understood bool) {
	understood = true
	for _, o := range r.conditions {
		holds, known := f.holds(o)
		if known && holds == o.negated {
			return false, true
		}
		understood = understood && known
	}
	return true, understood
}

func (f *filter) holds(o option) (holds, known bool) {
	p := f.Packet
	values := strings.Split(o.value, ",")
	switch o.name {
	case "--comment":
		return true, true
	case "-s", "-d":
		prefix, err := netip.ParsePrefix(o.value)
		return prefix.Contains(map[string]netip.Addr{"-s": p.Src, "-d": p.Dst}[o.name]), err == nil
	case "-i":
		return isDevice(f.in, o.value), true
	case "-o":
		return isDevice(f.out, o.value), true
	case "-p":
		return strings.TrimPrefix(o.value, "ipv6-") == p.Protocol, true
	case "--sport", "--sports":
		return slices.ContainsFunc(values, func(r string) bool { return inRange(p.SrcPort, r) }), true
	case "--dport", "--dports":
		return slices.ContainsFunc(values, func(r string) bool { return inRange(p.DstPort, r) }), true
	case "--icmp-type":
		return o.value == "any" || o.value == "8" || o.value == "8/0", true
	case "--icmpv6-type":
		return o.value == "128" || o.value == "128/0", true
	case "--state", "--ctstate":
		if f.untracked {
			return slices.Contains(values, "UNTRACKED"), true
		}
		return slices.Contains(values, "NEW") || f.translated && slices.Contains(values, "DNAT"), !slices.Contains(values, "SNAT")
	case "--mark":
		value, mask := readMark(o.value)
		return map[string]uint32{"mark": f.mark, "connmark": f.connMark}[o.module]&mask == value, true
	}
	return false, false
}

func isDevice(device, pattern string) bool {
	start, wild := strings.CutSuffix(pattern, "+")
	return device == pattern || wild && strings.HasPrefix(device, start)
}

func inRange(port uint16, text string) bool {
	first, last, _ := strings.Cut(text, ":")
	return number(first) <= uint32(port) && uint32(port) <= number(cmp.Or(last, first))
}

// number reads what iptables has printed as one.
func number(text string) uint32 {
	n, _ := strconv.ParseUint(text, 0, 32)
	return uint32(n)
}

func readMark(text string) (value, mask uint32) {
	valueText, maskText, _ := strings.Cut(text, "/")
	return number(valueText), number(cmp.Or(maskText, "0xffffffff"))
}

func (f *filter) act(table string, r rule) (accepted bool, err error) {
	switch p := &f.Packet; r.target {
	case "", "LOG", "NFLOG", "CHECKSUM":
		return false, nil
	case "CT", "NOTRACK":
		_, notrack := r.arguments["--notrack"]
		f.untracked = f.untracked || notrack || r.target == "NOTRACK"
		return false, nil
	case "ACCEPT":
		return true, nil
	case "DROP", "REJECT":
		return false, dropped("by this rule in table %s of %s: %s", table, f.ns.name, r.text)
	case "REDIRECT":
		f.redirected = true
		return true, nil
	case "DNAT":
		f.translated = true
		return true, f.translate(r, "destination", &p.Dst, &p.DstPort)
	case "SNAT":
		return true, f.translate(r, "source", &p.Src, &p.SrcPort)
	case "MARK":
		value, mask := readMark(r.arguments["--set-xmark"])
		f.mark = f.mark&^mask ^ value
		return false, nil
	case "CONNMARK":
		return false, f.copyMark(r)
	}
	return false, f.notUnderstood(r)
}

func (f *filter) translate(r rule, end string, addr *netip.Addr, port *uint16) error {
	text, before := r.arguments["--to-"+end], *addr
	if to, err := netip.ParseAddrPort(text); err == nil {
		*addr, *port = to.Addr(), to.Port()
	} else if to, err := netip.ParseAddr(text); err == nil {
		*addr = to
	} else {
		return f.notUnderstood(r)
	}
	f.step(f.ns, "nat", fmt.Sprintf("its %s %s becomes %s", end, before, text))
	return nil
}

func (f *filter) copyMark(r rule) error {
	packetMask, connMask := number(r.arguments["--nfmask"]), number(r.arguments["--ctmask"])
	if _, saves := r.arguments["--save-mark"]; saves {
		f.connMark = f.connMark&^connMask ^ f.mark&packetMask
	} else if _, restores := r.arguments["--restore-mark"]; restores {
		f.mark = f.mark&^packetMask ^ f.connMark&connMask
	} else {
		return f.notUnderstood(r)
	}
	return nil
}
