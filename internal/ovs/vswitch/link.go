package vswitch

import (
	"context"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Link is the state of an Interface row. It changes too often to be mirrored.
type Link struct {
	Name, Type string
	// State is LinkUp, LinkDown, or empty where the switch cannot tell.
	State string
	// Error says why the switch cannot use the interface.
	Error string
	// LACPExpired is true for a bond's member that does not hear its LACP partner.
	LACPExpired bool
	// MTU is zero if it is not known.
	MTU int
	// The counters are the switch's, so it receives what a guest sends. They are up to 5 s old.
	RxPackets, TxPackets, RxBytes, TxBytes, RxDropped, TxDropped int
}

// The states of a Link.
const (
	LinkUp   = "up"
	LinkDown = "down"
)

// Links holds each port's interfaces, by the port's name. Only a bond has several.
type Links map[string][]Link

// One returns a port's only interface. For a bond or an unknown port, that is zero.
func (l Links) One(port string) (link Link, ok bool) {
	if len(l[port]) != 1 {
		return Link{}, false
	}
	return l[port][0], true
}

// Links asks the database for those of the named ports, or of all if none is named. A bond cannot be named.
func (s *Switch) Links(ctx context.Context, only ...string) (Links, error) {
	return s.links(ctx, append([]string{"statistics"}, stateColumns...), only)
}

// LinkStates is Links without the counters, which are most of its cost.
func (s *Switch) LinkStates(ctx context.Context, only ...string) (Links, error) {
	return s.links(ctx, stateColumns, only)
}

var stateColumns = []string{"name", "type", "link_state", "error", "lacp_current", "mtu"}

func (s *Switch) links(ctx context.Context, columns, only []string) (Links, error) {
	s.mu.RLock()
	conn := s.conn
	s.mu.RUnlock()
	if conn == nil {
		return nil, ErrDisconnected
	}
	ops := selectLinks(columns)
	if len(only) > 0 {
		ops = nil
	}
	for _, name := range only {
		ops = append(ops, selectLinks(columns, ovsdb.Equal("name", ovsdb.Text(name)))...)
	}
	results, err := conn.Transact(ctx, ops...)
	if err != nil {
		return nil, err
	}
	links := Links{}
	for pair := range slices.Chunk(results, 2) {
		joinLinks(links, pair[0].Rows, pair[1].Rows)
	}
	return links, nil
}

func selectLinks(columns []string, where ...ovsdb.Clause) []ovsdb.Op {
	return []ovsdb.Op{
		ovsdb.Select(tablePort, []string{"name", "interfaces"}, where...),
		ovsdb.Select(tableInterface, columns, where...),
	}
}

func joinLinks(into Links, ports, interfaces []*ovsdb.Row) {
	byUUID := map[string]Link{}
	for _, row := range interfaces {
		byUUID[row.UUID] = linkOf(row)
	}
	for _, port := range ports {
		var members []Link
		for _, uuid := range port.Set("interfaces") {
			members = append(members, byUUID[uuid])
		}
		slices.SortFunc(members, func(a, b Link) int { return strings.Compare(a.Name, b.Name) })
		into[port.Text("name")] = members
	}
}

func linkOf(row *ovsdb.Row) Link {
	count := func(name string) int { return integer(row.Key("statistics", name)) }
	l := Link{
		Name: row.Text("name"), Type: row.Text("type"), Error: row.Text("error"), LACPExpired: row.Text("lacp_current") == "false",
		RxPackets: count("rx_packets"), TxPackets: count("tx_packets"), RxBytes: count("rx_bytes"), TxBytes: count("tx_bytes"),
		RxDropped: count("rx_dropped"), TxDropped: count("tx_dropped"),
	}
	// The switch loses sight of a device of its own that is moved to a namespace, as those of routers are.
	if l.Type != "internal" && l.Type != "tap" {
		l.State = row.Text("link_state")
		l.MTU = int(row.Int("mtu"))
	}
	return l
}
