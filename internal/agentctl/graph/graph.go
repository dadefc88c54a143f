// Package graph turns a dump of flows into the tables and the links between them, and draws those.
package graph

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Bridge is one bridge's tables, in the order of their numbers.
type Bridge struct {
	Name   string  `json:"bridge"`
	Tables []Table `json:"tables"`
}

// Table is a table that has flows, or that some flow leads to.
type Table struct {
	Number  int      `json:"table"`
	Name    string   `json:"name"`
	Flows   int      `json:"flows"`
	Packets uint64   `json:"packets"`
	Owners  []string `json:"owners"`
	Links   []Link   `json:"links"`
	Exits   []Exit   `json:"exits"`
}

// Link is the flows that lead from one table to another in one way.
type Link struct {
	To int `json:"to"`
	// Kind is Jump, Conntrack or Learn.
	Kind    string `json:"kind"`
	Packets uint64 `json:"packets"`
}

// The kinds of link. By Learn no packet travels: it writes flows to the table.
const (
	Jump      = "jump"
	Conntrack = "conntrack"
	Learn     = "learn"
)

// Exit is the flows with which a table ends a packet's way, or its own part in it.
type Exit struct {
	// Kind is "output", "normal", "controller", "group", or "stop" for flows with no actions.
	Kind    string `json:"kind"`
	Packets uint64 `json:"packets"`
}

func (t Table) title() string { return strings.TrimSpace(strconv.Itoa(t.Number) + " " + t.Name) }

func counted(what string, packets uint64) string {
	if packets == 0 {
		return what
	}
	return fmt.Sprintf("%s (%d)", what, packets)
}

// Ways lists the links and exits in words.
func (t Table) Ways() string {
	var ways []string
	for _, l := range t.Links {
		ways = append(ways, counted(map[string]string{Conntrack: "ct:", Learn: "learn:"}[l.Kind]+strconv.Itoa(l.To), l.Packets))
	}
	return strings.Join(append(ways, t.exits()...), ", ")
}

func (t Table) exits() (exits []string) {
	for _, e := range t.Exits {
		exits = append(exits, counted(e.Kind, e.Packets))
	}
	return exits
}

// Builder takes flows in the order of a dump.
type Builder struct{ bridges []Bridge }

var (
	// The arguments of learn are those of another flow.
	learnAction = regexp.MustCompile(`learn\((?:[^()]*?table=(\d+))?[^()]*\)`)
	linkAction  = regexp.MustCompile(`goto_table:(\d+)|resubmit\([^,()]*,(\d+)|\bct\([^()]*?table=(\d+)`)
	exitAction  = regexp.MustCompile(`(?:^|[,(])(output|NORMAL|CONTROLLER|controller|group|IN_PORT|LOCAL|FLOOD|ALL|drop)\b`)
	exitKinds   = map[string]string{"NORMAL": "normal", "CONTROLLER": "controller", "controller": "controller", "group": "group", "drop": "stop"}
)

// Add counts a flow.
func (b *Builder) Add(f control.Flow) {
	if n := len(b.bridges); n == 0 || b.bridges[n-1].Name != f.Bridge {
		b.bridges = append(b.bridges, Bridge{Name: f.Bridge})
	}
	t := b.bridges[len(b.bridges)-1].table(f.Table)
	t.Name = f.TableName
	t.Flows++
	t.Packets += f.Packets
	if owner := cmp.Or(f.Owner, "foreign"); !slices.Contains(t.Owners, owner) {
		t.Owners = append(t.Owners, owner)
	}
	links, exits := ways(f.Actions)
	for l := range links {
		i := slices.IndexFunc(t.Links, func(known Link) bool { return known.To == l.To && known.Kind == l.Kind })
		if i < 0 {
			i, t.Links = len(t.Links), append(t.Links, l)
		}
		t.Links[i].Packets += f.Packets
	}
	for kind := range exits {
		i := slices.IndexFunc(t.Exits, func(known Exit) bool { return known.Kind == kind })
		if i < 0 {
			i, t.Exits = len(t.Exits), append(t.Exits, Exit{Kind: kind})
		}
		t.Exits[i].Packets += f.Packets
	}
}

// ways reads the text of actions, as that of a foreign flow may have some that cannot be parsed.
func ways(actions string) (links set.Set[Link], exits set.Set[string]) {
	links, exits = set.Of[Link](), set.Of[string]()
	link := func(kind, table string) {
		n, _ := strconv.Atoi(table)
		links.Add(Link{To: n, Kind: kind})
	}
	for _, m := range learnAction.FindAllStringSubmatch(actions, -1) {
		link(Learn, cmp.Or(m[1], "1"))
	}
	actions = learnAction.ReplaceAllString(actions, "learn")
	for _, m := range linkAction.FindAllStringSubmatch(actions, -1) {
		if m[3] != "" {
			link(Conntrack, m[3])
		} else {
			link(Jump, m[1]+m[2])
		}
	}
	for _, m := range exitAction.FindAllStringSubmatch(actions, -1) {
		exits.Add(cmp.Or(exitKinds[m[1]], "output"))
	}
	return links, exits
}

func (br *Bridge) index(number int) (int, bool) {
	return slices.BinarySearchFunc(br.Tables, number, func(t Table, n int) int { return cmp.Compare(t.Number, n) })
}

func (br *Bridge) table(number int) *Table {
	i, found := br.index(number)
	if !found {
		br.Tables = slices.Insert(br.Tables, i, Table{Number: number, Owners: []string{}, Links: []Link{}, Exits: []Exit{}})
	}
	return &br.Tables[i]
}

// Bridges returns the result.
func (b *Builder) Bridges() []Bridge {
	for i := range b.bridges {
		br := &b.bridges[i]
		for _, t := range slices.Clone(br.Tables) {
			slices.Sort(t.Owners)
			slices.SortFunc(t.Links, func(x, y Link) int { return cmp.Or(cmp.Compare(x.To, y.To), cmp.Compare(x.Kind, y.Kind)) })
			slices.SortFunc(t.Exits, func(x, y Exit) int { return cmp.Compare(x.Kind, y.Kind) })
			for _, l := range t.Links {
				br.table(l.To)
			}
		}
	}
	return append([]Bridge{}, b.bridges...)
}
