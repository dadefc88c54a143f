package flowmgr

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// observer brings the cache in line with what the switch reports, and notes the drift.
type observer struct {
	tracker *tracker
	// changed holds the wanted flows that have changed, as they were before.
	changed []write
	foreign Edits
	buf     []byte
}

// drifted returns the wanted flows that are not as we left them. One that was deleted and added again is:
// "ovs-ofctl replace-flows" does that to each flow that matches nw_frag, whose mask it reads back otherwise.
func (o *observer) drifted() (entries []*entry) {
	for _, was := range o.changed {
		if e := was.entry; e.body == "" || e.cookie != was.cookie || !sameBody(e.body, was.body) {
			entries = append(entries, e)
		}
	}
	return entries
}

// lookup finds the entry of a reported flow, or returns the key that it would have.
func (o *observer) lookup(f openflow.Flow) (*entry, []byte) {
	o.buf = append(appendKeyHeader(o.buf[:0], flow.Table(f.Table), f.Priority), f.Match...)
	if e := o.tracker.entries[key(o.buf)]; e != nil {
		return e, nil
	}
	o.buf = canonicalKey(o.buf[:0], f)
	return o.tracker.entries[key(o.buf)], o.buf
}

// present records that the switch has f, and returns its entry. Learned flows get none of their own.
func (o *observer) present(f openflow.Flow) *entry {
	c := flow.Cookie(f.Cookie)
	e, k := o.lookup(f)
	if cookie.IsLearned(c) {
		o.tracker.learned.Add(c)
		if e == nil {
			return nil
		}
	}
	if e == nil {
		e = &entry{key: key(k)}
		o.tracker.entries[e.key] = e
	}
	if _, ours := cookie.OwnerOf(c); !ours {
		o.tracker.sawForeign = true
	}
	// Two flows can dump alike (vlan_tci=0 and vlan_vid=0). Ours is the one to follow.
	if _, ours := cookie.OwnerOf(e.cookie); e.marked && ours {
		return e
	}
	o.buf = append(appendBodyHeader(o.buf[:0], f.IdleTimeout, f.HardTimeout, f.Importance), f.Instructions...)
	if e.cookie != c || e.body == "" || e.body != body(o.buf) && !sameBody(body(o.buf), e.body) {
		o.set(e, c, body(o.buf))
	}
	return e
}

func (o *observer) set(e *entry, c flow.Cookie, b body) {
	if e.confirmed && len(e.claims) > 0 {
		o.changed = append(o.changed, write{e, e.cookie, e.body})
	}
	if isForeign(c, b) || b == "" && isForeign(e.cookie, e.body) {
		o.foreign.add(e.key, write{cookie: e.cookie, body: e.body}, write{cookie: c, body: b})
	}
	e.body, e.cookie, e.confirmed = b, c, false
	o.tracker.touch(e)
}

func isForeign(c flow.Cookie, b body) bool {
	_, ours := cookie.OwnerOf(c)
	return b != "" && !ours
}

func (o *observer) event(ev openflow.FlowEvent) {
	if ev.Kind == openflow.Added || ev.Kind == openflow.Modified {
		o.present(ev.Flow)
		return
	}
	e, _ := o.lookup(ev.Flow)
	if e == nil || e.body == "" {
		return
	}
	if ev.Kind == openflow.Expired && e.cookie == flow.Cookie(ev.Flow.Cookie) {
		o.tracker.expire(e)
	}
	o.set(e, 0, "")
}

// expire withdraws the claims on a flow that has timed out, as its owner asked.
func (t *tracker) expire(e *entry) {
	for _, c := range slices.Clone(e.claims) {
		if s := c.scope; s.owner == t.installer(e) && c.body[:bodyHeader] == e.body[:bodyHeader] {
			e.setClaim(claim{scope: s})
			s.entries = slices.DeleteFunc(s.entries, func(other *entry) bool { return other == e })
			t.forgetIfEmpty(s)
		}
	}
}

// dumped takes one flow of a full dump.
func (o *observer) dumped(f openflow.Flow) {
	if e := o.present(f); e != nil {
		e.marked = true
	}
}

// endDump records the absence of what a complete dump did not list.
func (o *observer) endDump(complete bool) {
	for _, e := range o.tracker.entries {
		if complete && !e.marked && e.body != "" {
			o.set(e, 0, "")
		}
		e.marked = false
	}
	o.tracker.sweepLearned = true
}
