package neutron

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/rpc/resource"
)

// maxDoubts bounds the removals that are watched at once. One past it is trusted to stay.
const maxDoubts = 4096

type doubtKey struct {
	network string
	mac     resource.MAC
}

// doubt watches a station that has been removed. The server's workers cast in no order, so a port that is deleted as it
// comes up may be removed first and added then, for good. One that really comes back is also pushed as ACTIVE.
type doubt struct {
	endpoint netip.Addr
	// witness is the port that has since been pushed as ACTIVE with this address.
	witness string
}

func (l *l2pop) remove(t *table, e entry) {
	l.note(t, t.remove(e))
	if !e.floods() {
		if t.stations[e.MAC] == nil {
			delete(t.wasActive, e.MAC)
		}
		l.doubt(doubtKey{t.network, e.MAC}, e.Endpoint)
	}
}

func (l *l2pop) doubt(key doubtKey, endpoint netip.Addr) {
	if len(l.doubts) < maxDoubts {
		l.doubts[key] = &doubt{endpoint: endpoint}
		l.removalsDue.Remove(key) // An earlier removal may have fallen due already.
		l.removalsDue.AddAt(key, time.Now().Add(l.grace))
	}
}

func (l *l2pop) witness(pushed decoded[*port]) {
	if p := pushed.value; pushed.err == nil && p.active {
		if t := l.tables[p.NetworkID]; t != nil {
			t.noteActive(p.MAC)
		}
		if d := l.doubts[doubtKey{p.NetworkID, p.MAC}]; d != nil {
			d.witness = p.ID
		}
	}
}

// nextDoubt asks the server about a station that is back with no witness.
func (s *Source) nextDoubt(*alarm) job {
	l := s.l2pop
	for l.removalsDue.Len() > 0 {
		key, _ := l.removalsDue.Pop()
		d := l.doubts[key]
		delete(l.doubts, key)
		t := l.tables[key.network]
		if past, _ := s.cache.traces.get(d.witness); d.witness != "" && !past.deleted {
			continue
		}
		if t == nil || t.stations[key.mac] == nil || t.stations[key.mac].endpoint != d.endpoint {
			continue
		}
		began := s.cache.tick()
		return func(ctx context.Context) {
			alive, err := s.aliveElsewhere(ctx, key.network, []entry{{MAC: key.mac}}, nil)
			s.update(func() {
				if err != nil {
					l.doubt(key, d.endpoint)
				} else if !alive.Has(entry{MAC: key.mac}) && l.tables[key.network] == t {
					l.dropGhost(t, key.mac, d.endpoint, began)
				}
			})
		}
	}
	return nil
}

func (l *l2pop) dropGhost(t *table, mac resource.MAC, endpoint netip.Addr, began stamp) {
	for _, e := range t.heardBefore(began) {
		if e.MAC == mac {
			l.note(t, t.remove(e))
		}
	}
	// The flooding to its host may have come with it, or be a router's. Only a new table tells which.
	_, floods := t.flood[endpoint]
	if floods && len(t.plugged) > 0 && !slices.ContainsFunc(t.all(), func(e entry) bool { return e.Endpoint == endpoint }) {
		l.want(t)
	}
}
