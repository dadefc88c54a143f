package neutron

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/rpc/resource"
)

// maxPendingRemovals bounds the removals that are watched at once. One past it is trusted to stay.
const maxPendingRemovals = 4096

type removalKey struct {
	network string
	mac     resource.MAC
}

// pendingRemoval watches a remote port that has been removed. The server's workers cast in no order, so a port
// that is deleted as it comes up may be removed first and added then, for good. One that really comes back is
// also pushed as ACTIVE.
type pendingRemoval struct {
	endpoint netip.Addr
	// confirmedBy is the port that has since been pushed as ACTIVE with this address.
	confirmedBy string
}

func (l *l2pop) remove(t *table, e fdbEntry) {
	l.note(t, t.remove(e))
	if !e.floods() {
		if t.remotePorts[e.MAC] == nil {
			delete(t.wasActive, e.MAC)
		}
		l.watchRemoval(removalKey{t.network, e.MAC}, e.Endpoint)
	}
}

func (l *l2pop) watchRemoval(key removalKey, endpoint netip.Addr) {
	if len(l.pendingRemovals) < maxPendingRemovals {
		l.pendingRemovals[key] = &pendingRemoval{endpoint: endpoint}
		l.removalsDue.Remove(key) // An earlier removal may have fallen due already.
		l.removalsDue.AddAt(key, time.Now().Add(l.grace))
	}
}

func (l *l2pop) noteActivePort(pushed decoded[*port]) {
	if p := pushed.value; pushed.err == nil && p.active {
		if t := l.tables[p.NetworkID]; t != nil {
			t.noteActive(p.MAC)
		}
		if d := l.pendingRemovals[removalKey{p.NetworkID, p.MAC}]; d != nil {
			d.confirmedBy = p.ID
		}
	}
}

// nextRemovalCheck asks the server about a remote port that is back with no push to confirm it.
func (s *Source) nextRemovalCheck(*alarm) job {
	l := s.l2pop
	for l.removalsDue.Len() > 0 {
		key, _ := l.removalsDue.Pop()
		d := l.pendingRemovals[key]
		delete(l.pendingRemovals, key)
		t := l.tables[key.network]
		if past, _ := s.cache.tombstones.get(d.confirmedBy); d.confirmedBy != "" && !past.deleted {
			continue
		}
		if t == nil || t.remotePorts[key.mac] == nil || t.remotePorts[key.mac].endpoint != d.endpoint {
			continue
		}
		began := s.cache.tick()
		return func(ctx context.Context) {
			alive, err := s.aliveElsewhere(ctx, key.network, []fdbEntry{{MAC: key.mac}}, nil)
			s.update(func() {
				if err != nil {
					l.watchRemoval(key, d.endpoint)
				} else if !alive.Has(fdbEntry{MAC: key.mac}) && l.tables[key.network] == t {
					l.dropStaleEntry(t, key.mac, d.endpoint, began)
				}
			})
		}
	}
	return nil
}

func (l *l2pop) dropStaleEntry(t *table, mac resource.MAC, endpoint netip.Addr, began stamp) {
	for _, e := range t.heardBefore(began) {
		if e.MAC == mac {
			l.note(t, t.remove(e))
		}
	}
	// The flooding to its host may have come with it, or be a router's. Only a new table tells which.
	_, floods := t.flood[endpoint]
	if floods && len(t.plugged) > 0 && !slices.ContainsFunc(t.all(), func(e fdbEntry) bool { return e.Endpoint == endpoint }) {
		l.want(t)
	}
}
