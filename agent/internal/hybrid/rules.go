package hybrid

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The Python agent owns every chain that begins with its program's name, cut to 16 letters. It replaces whatever
// it finds in them, so our own rules stand there too, and a hand-back needs no cleaning.
const (
	chainPrefix     = "neutron-openvswi-"
	forwardChain    = chainPrefix + "FORWARD"
	inputChain      = chainPrefix + "INPUT"
	preroutingChain = chainPrefix + "PREROUTING"
)

const (
	signature = `-m comment --comment "l2agent format 1"`
	// acceptRule does for all guests what Neutron's chains do last: the host's own rules and policy may drop the rest.
	acceptRule = "-i qbr+ -m physdev --physdev-is-bridged " + signature + " -j ACCEPT"
	// dropRule is for what a guest sends to the bridge itself, and so to the host and past our flows.
	dropRule = "-i qbr+ " + signature + " -j DROP"
	// untrackRule keeps the networks, whose addresses may overlap, out of the host's own conntrack zone.
	untrackRule = "-i qbr+ " + signature + " -j CT --notrack"
)

var (
	groupChain = regexp.MustCompile(`^` + chainPrefix + `(sg-chain|sg-fallback|[ios][-0-9a-f]{10})$`)
	filterRule = regexp.MustCompile(`--physdev-in (\S+) .*-j ` + chainPrefix + `sg-chain$`)
	zoneRule   = regexp.MustCompile(`--physdev-in (\S+) .*-j CT --zone (\d+)$`)
)

// ruleset is what one iptables-save has printed.
type ruleset struct{ filter, raw, nat table }

// table holds each chain's rules, without the "-A CHAIN" that they begin with.
type table struct {
	name   string
	chains map[string][]string
}

func newTable(name string) table { return table{name, map[string][]string{}} }

func parse(saved string) ruleset {
	r := ruleset{newTable("filter"), newTable("raw"), newTable("nat")}
	tables := map[string]map[string][]string{"*filter": r.filter.chains, "*raw": r.raw.chains, "*nat": r.nat.chains}
	var chains map[string][]string
	for line := range strings.Lines(saved) {
		first, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case strings.HasPrefix(first, "*"):
			chains = tables[first]
		case chains == nil:
		case strings.HasPrefix(first, ":"):
			chains[first[1:]] = nil
		case first == "-A":
			chain, rule, _ := strings.Cut(rest, " ")
			chains[chain] = append(chains[chain], rule)
		}
	}
	return r
}

func (t table) has(chain string) bool {
	_, found := t.chains[chain]
	return found
}

// usedByNeutron reports whether the Python agent, or this one, has written to these tables.
func (r ruleset) usedByNeutron() bool { return r.filter.has(forwardChain) }

// filteredTaps returns the devices whose packets meet Neutron's rules.
func (r ruleset) filteredTaps() (taps []string) {
	for _, rule := range r.filter.chains[forwardChain] {
		if found := filterRule.FindStringSubmatch(rule); found != nil {
			taps = append(taps, found[1])
		}
	}
	return taps
}

// zones returns the conntrack zone that Neutron has given to each device.
func (r ruleset) zones() map[string]uint16 {
	zones := map[string]uint16{}
	for _, rule := range r.raw.chains[preroutingChain] {
		found := zoneRule.FindStringSubmatch(rule)
		if found == nil {
			continue
		}
		zone, _ := strconv.ParseUint(found[2], 10, 16) // The kernel's are well formed.
		zones[found[1]] = uint16(zone)
	}
	return zones
}

// The methods below return input for "iptables-restore --noflush", which is empty if there is nothing to do.

// bypass takes Neutron's rules out of the packets' way. Its zone rules stay behind ours, where they do nothing,
// as a record of the zones that are yet to be emptied.
func (r ruleset) bypass() string {
	filter := slices.Concat(r.filter.set("INPUT", inputChain, dropRule), r.filter.set("FORWARD", forwardChain, acceptRule, dropRule))
	zoneRules := slices.DeleteFunc(slices.Clone(r.raw.chains[preroutingChain]), func(rule string) bool { return !zoneRule.MatchString(rule) })
	raw := r.raw.set("PREROUTING", preroutingChain, slices.Insert(zoneRules, 0, untrackRule)...)
	// Later releases exempt each port from the host's NAT. An untracked packet is exempt anyway.
	nat := r.nat.empty(preroutingChain)
	return r.filter.transaction(filter) + r.raw.transaction(raw) + r.nat.transaction(nat)
}

// removeZoneRules comes after bypass.
func (r ruleset) removeZoneRules() string {
	if len(r.zones()) == 0 {
		return ""
	}
	return r.raw.transaction([]string{declare(preroutingChain), appendRule(preroutingChain, untrackRule)})
}

// removeGroupChains comes after bypass. It fails as a whole if a rule of the host's leads to one of the chains.
func (r ruleset) removeGroupChains() string {
	var flush, remove []string
	for _, chain := range slices.Sorted(maps.Keys(r.filter.chains)) {
		if groupChain.MatchString(chain) {
			flush = append(flush, declare(chain))
			remove = append(remove, "-X "+chain)
		}
	}
	return r.filter.transaction(append(flush, remove...))
}

// set gives a chain these rules and no others, and has a built-in chain lead there.
func (t table) set(builtIn, chain string, rules ...string) (lines []string) {
	if !slices.Equal(t.chains[chain], rules) {
		lines = append(lines, declare(chain))
		for _, rule := range rules {
			lines = append(lines, appendRule(chain, rule))
		}
	}
	jump := "-j " + chain
	if !slices.Contains(t.chains[builtIn], jump) {
		lines = append(lines, "-I "+builtIn+" 1 "+jump)
	}
	return lines
}

func (t table) empty(chain string) []string {
	if len(t.chains[chain]) == 0 {
		return nil
	}
	return []string{declare(chain)}
}

// declare makes a chain, or empties it.
func declare(chain string) string { return ":" + chain + " - [0:0]" }

func appendRule(chain, rule string) string { return "-A " + chain + " " + rule }

func (t table) transaction(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "*" + t.name + "\n" + strings.Join(lines, "\n") + "\nCOMMIT\n"
}
