package neutron

import (
	"cmp"
	"slices"

	"github.com/l2agent/l2agent/internal/base/workqueue"
)

type needKind int

const (
	needPort needKind = iota
	needGroup
	needMembers
	needAddressGroup
	needMACOwner

	// The rest are queries for related resources.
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
)

type needKey struct {
	kind needKind
	id   string
}

// need is something to pull. Only a pull that begins after since meets it.
type need struct {
	needKey
	opened, since    stamp
	urgent, inFlight bool
	// limit bounds the batches that hold this need. It shrinks to single out an object that the server fails on.
	limit int
	// answers is how many calls the server had answered at the last failure.
	answers uint64
	// ownFailures counts the failures in a row that were this object's own.
	ownFailures int
	// serverError is the server's exception for a pull of it. Unlike calls.problems, which any good pull clears,
	// it stays a problem until this need is met.
	serverError string
	requests    requestIDs
}

// needs is the list of what is to be pulled.
type needs struct {
	clock    *clock
	requests *requests
	open     map[needKey]*need
	// retries only times the back-off, as batches are picked by kind and urgency.
	retries    *workqueue.Queue[needKey]
	background int
}

// pull is one call for a batch of needs of one kind.
type pull struct {
	kind   needKind
	ids    []string
	began  stamp
	needs  []*need
	urgent bool
	// requests holds those of its needs.
	requests requestIDs
}

func (n *needs) add(kind needKind, id string, urgent bool) {
	key := needKey{kind, id}
	if n.open[key] == nil {
		n.open[key] = &need{needKey: key, opened: n.clock.tick(), limit: batchSize[kind]}
	}
	open := n.open[key]
	open.since = n.clock.tick()
	open.urgent = open.urgent || urgent
	open.requests = open.requests.with(n.requests.current)
}

func (n *needs) remove(kind needKind, id string) {
	delete(n.open, needKey{kind, id})
	n.retries.Remove(needKey{kind, id})
}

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

func (n *needs) retryNow() { n.retries.Reset(n.retries.Failing()...) }

func (n *needs) pulling() bool {
	for _, open := range n.open {
		if open.inFlight {
			return true
		}
	}
	return false
}

// serverError returns why one of the open needs has not been met, or "" if no pull for any has failed.
func (n *needs) serverError() (first string) {
	for _, open := range n.open {
		if open.serverError != "" && (first == "" || open.serverError < first) {
			first = open.serverError
		}
	}
	return first
}

// next starts a pull of the most pressing needs, or returns nil.
func (n *needs) next() *pull {
	var urgent, other []*need
	for _, open := range n.open {
		switch {
		case open.inFlight || n.retries.BackingOff(open.needKey):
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
			p.ids = append(p.ids, open.id)
			p.needs = append(p.needs, open)
			p.requests = p.requests.with(open.requests)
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
func (n *needs) fail(p *pull, answers uint64, outage bool) {
	n.end(p)
	var failed []needKey
	for _, open := range p.needs {
		if open.answers != answers && !outage {
			open.limit = (len(p.needs) + 1) / 2
		}
		open.answers = answers
		if n.open[open.needKey] == open {
			failed = append(failed, open.needKey)
		}
	}
	n.retries.Retry(failed...)
}
