package standalone

import (
	"net/netip"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// index is what is kept of a description that has been checked whole, so that ports can come, change and go on other
// hosts at the cost of the files that they are in. It belongs to Run's goroutine.
type index struct {
	self string
	view *view
	// parts is by path, and cost is their sum.
	parts map[string]part
	cost  cost
	// frame is the model without its ports, against which new ones are linked.
	frame *model
	// taken counts the symbols by hash. Two with one hash only look like a repeat, which the whole check then clears.
	taken map[uint64]int
	// namedPorts holds the ports that a log or a local IP names, and pairMACs those of this host's address pairs.
	// A change to a port with either bears on more than the view's lists.
	namedPorts set.Set[string]
	pairMACs   map[networkMAC][]string

	members repeats[resource.AddressPair]
	flood   repeats[netip.Addr]
	fdb     repeats[source.FDBEntry]
}

// loadWhole checks all files, and returns their view. The index is nil for a lone file, which any edit has parsed whole.
func loadWhole(files []file, opts Options, kinds []resource.Kind) (*view, *index, error) {
	if len(files) == 1 {
		m, err := parse(files)
		if err != nil {
			return nil, nil, err
		}
		return newView(m, opts, kinds...), nil, nil
	}

	x := &index{self: hostKey(opts.Host), parts: map[string]part{}}
	remote := map[string][]*port{}
	m, err := parseEach(files, func(path string, c content) {
		p := part{cost: c.cost}
		remote[path], p.rest = c.split(x.self)
		x.parts[path] = p
		x.cost = x.cost.plus(c.cost)
	})
	if err != nil {
		return nil, nil, err
	}
	x.view = newView(m, opts, kinds...)
	x.describeParts(m, remote)
	x.noteSymbols(m)
	x.keepFrame(m)
	x.pairMACs = x.view.pairHolders()
	all := x.view.sharesOf(footprintsOf(m.ports))
	x.members = countRepeats(all.members, source.ComparePairs)
	x.flood = countRepeats(all.flood, netip.Addr.Compare)
	x.fdb = countRepeats(all.fdb, source.CompareEntries)
	return x.view, x, nil
}

// describeParts gives each file that a model was read from its symbols, and its remote ports, which are linked by now.
func (x *index) describeParts(m *model, remote map[string][]*port) {
	symbols := map[string][]uint64{}
	for s, at := range m.defined {
		symbols[at.file] = append(symbols[at.file], s.hash())
	}
	for path, ports := range remote {
		p := x.parts[path]
		p.symbols = symbols[path]
		p.remote = footprintsOf(ports)
		x.parts[path] = p
	}
}

func (x *index) noteSymbols(m *model) {
	x.taken = make(map[uint64]int, len(m.defined))
	for s := range m.defined {
		x.taken[s.hash()]++
	}
	// No port may take the address of a local IP either.
	for _, p := range m.ports {
		for _, local := range m.localIPs[p.ID] {
			x.taken[symbol{p.NetworkID, "address", local.Addr.String()}.hash()]++
		}
	}
	x.namedPorts = set.Of[string]()
	for _, ref := range m.references {
		if ref.kind == "port" {
			x.namedPorts.Add(ref.name)
		}
	}
}

func (x *index) keepFrame(m *model) {
	x.frame = &model{
		hosts: m.hosts, networks: m.networks, groups: m.groups, defined: map[symbol]place{},
		related: related{subnets: m.subnets, subnetsOf: m.subnetsOf},
	}
	for s, at := range m.defined {
		// What is on a network cannot be referred to.
		if s.network == "" && (s.kind != "port" || x.namedPorts.Has(s.name)) {
			x.frame.defined[s] = at
		}
	}
}
