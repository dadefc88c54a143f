package neutron

import (
	"cmp"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

type needKind int

const (
	needPort needKind = iota
	needGroup
	needMembers
	needAddressGroup
	needMACOwner

	// The rest are shelves of related resources.
	needNetwork
	needSubnet
	needPolicy
	needPortLogs
	needGroupLogs
	needProjectLogs
	needLocalIPs
)

// batchSize bounds the ids in one pull. Groups bring many objects each, and the server does not page.
var batchSize = [...]int{
	needPort: 100, needGroup: 20, needMembers: 4, needAddressGroup: 20, needMACOwner: 20,
	needNetwork: 100, needSubnet: 100, needPolicy: 100, needPortLogs: 100, needGroupLogs: 100, needProjectLogs: 100, needLocalIPs: 100,
}

const (
	pullers = 4
	// backgroundPullers leaves room for a port that is plugged in during a resync.
	backgroundPullers = 2

	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// retry spaces out the attempts at something that fails. Its zero value is due.
type retry struct {
	failures int
	at       time.Time
}

func (r *retry) fail(now time.Time) {
	r.at = now.Add(oslo.Jitter(backoff(firstRetry, r.failures)))
	r.failures++
}

func backoff(first time.Duration, failures int) time.Duration {
	return min(first<<min(failures, 10), lastRetry)
}

// alarm finds the earliest of the times that have not come yet. It is zero if there is none.
type alarm struct{ now, next time.Time }

func (a *alarm) due(at time.Time) bool {
	if !at.After(a.now) {
		return true
	}
	if a.next.IsZero() || at.Before(a.next) {
		a.next = at
	}
	return false
}

type needKey struct {
	kind needKind
	id   string
}

// need is something to pull. Only a pull that begins after since meets it.
type need struct {
	needKey
	opened, since    stamp
	urgent, inFlight bool
	retry            retry
	// limit bounds the batches that hold this need. It shrinks to single out an object that the server fails on.
	limit int
	// answers is how many calls the server had answered at the last failure.
	answers uint64
	// strikes counts the failures in a row that were this object's own.
	strikes int
	// failure is the server's error for a pull of it. It stays a problem while pulls of other objects succeed.
	failure string
}

// needs is the list of what is to be pulled.
type needs struct {
	clock      *clock
	open       map[needKey]*need
	background int
}

// pull is one call for a batch of needs of one kind.
type pull struct {
	kind   needKind
	ids    []string
	began  stamp
	needs  []*need
	urgent bool
}

func (n *needs) add(kind needKind, id string, urgent bool) {
	key := needKey{kind, id}
	if n.open[key] == nil {
		n.open[key] = &need{needKey: key, opened: n.clock.tick(), limit: batchSize[kind]}
	}
	open := n.open[key]
	open.since, open.urgent = n.clock.tick(), open.urgent || urgent
}

func (n *needs) remove(kind needKind, id string) { delete(n.open, needKey{kind, id}) }

// openedSince reports whether a need was opened after a pull began. Pushes in between may not have been
// kept, so the pull's answer about it cannot be trusted.
func (n *needs) openedSince(kind needKind, id string, began stamp) bool {
	open := n.open[needKey{kind, id}]
	return open != nil && open.opened > began
}

func (n *needs) met(kind needKind, id string, began stamp) {
	if open := n.open[needKey{kind, id}]; open != nil && open.since < began {
		n.remove(kind, id)
	}
}

func (n *needs) hurry() {
	for _, open := range n.open {
		open.retry = retry{}
	}
}

func (n *needs) pulling() bool {
	for _, open := range n.open {
		if open.inFlight {
			return true
		}
	}
	return false
}

// failure returns why one of the open needs has not been met, or "" if no pull for any has failed.
func (n *needs) failure() (first string) {
	for _, open := range n.open {
		if open.failure != "" && (first == "" || open.failure < first) {
			first = open.failure
		}
	}
	return first
}

// next starts a pull of the most pressing needs, or returns nil.
func (n *needs) next(a *alarm) *pull {
	var urgent, other []*need
	for _, open := range n.open {
		switch {
		case open.inFlight || !a.due(open.retry.at):
		case open.urgent:
			urgent = append(urgent, open)
		case n.background < backgroundPullers:
			other = append(other, open)
		}
	}
	due := urgent
	if len(due) == 0 {
		due = other
	}
	if len(due) == 0 {
		return nil
	}
	slices.SortFunc(due, func(a, b *need) int { return cmp.Compare(a.since, b.since) })
	first := due[0]
	p := &pull{kind: first.kind, began: n.clock.tick(), urgent: first.urgent}
	for _, open := range due {
		if open.kind == first.kind && open.limit == first.limit && len(p.ids) < first.limit {
			open.inFlight = true
			p.ids, p.needs = append(p.ids, open.id), append(p.needs, open)
		}
	}
	if !p.urgent {
		n.background++
	}
	return p
}

// end frees a pull's needs. Those that have not been met are pulled again.
func (n *needs) end(p *pull) {
	if !p.urgent {
		n.background--
	}
	for _, open := range p.needs {
		open.inFlight = false
	}
}

// fail ends a pull that brought nothing. Batches shrink only while the server answers other calls, and not
// for an outage, which would end in a storm of single pulls.
func (n *needs) fail(p *pull, now time.Time, answers uint64, outage bool) {
	n.end(p)
	next := p.needs[0].retry
	next.fail(now)
	for _, open := range p.needs {
		if open.answers != answers && !outage {
			open.limit = (len(p.needs) + 1) / 2
		}
		open.retry, open.answers = next, answers
	}
}
