package standalone

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/source"
)

// update returns the view after an edit, given the files that have changed and the versions of all.
//
// It reports false if the edit is wrong in any way, or changes more than ports of other hosts. The index is then
// spoilt, and only a whole check can say what the files mean.
func (x *index) update(changed []file, present versions) (*view, bool) {
	old := x.takeParts(changed, present)
	if !x.readParts(changed, old) {
		return nil, false
	}
	var was, now []footprint
	for path, before := range old {
		after := x.parts[path]
		if !before.rest.same(after.rest) {
			return nil, false
		}
		x.cost = x.cost.minus(before.cost).plus(after.cost)
		was = append(was, before.remote...)
		now = append(now, after.remote...)
	}
	if !x.cost.withinLimits() || !x.exchangeSymbols(old) {
		return nil, false
	}
	gone, come := differing(was, now)
	if slices.ContainsFunc(gone, x.bearsOnMore) || slices.ContainsFunc(come, x.bearsOnMore) {
		return nil, false
	}
	x.view = x.viewWith(gone, come)
	return x.view, true
}

// takeParts removes and returns the parts of the files that have come, changed or gone.
func (x *index) takeParts(changed []file, present versions) map[string]part {
	old := map[string]part{}
	for _, f := range changed {
		old[f.path] = x.parts[f.path]
		delete(x.parts, f.path)
	}
	for path, p := range x.parts {
		if _, kept := present[path]; !kept {
			old[path] = p
			delete(x.parts, path)
		}
	}
	return old
}

// readParts adds the parts of some files, and reports whether those are free of faults.
func (x *index) readParts(files []file, old map[string]part) bool {
	r, m := &reader{}, newModel()
	remote := map[string][]*port{}
	linked := *x.frame
	for _, f := range files {
		c := m.readFile(r, f)
		p := part{cost: c.cost}
		remote[f.path], p.rest = c.split(x.self)
		if len(r.faults) > 0 || !p.rest.same(old[f.path].rest) {
			return false
		}
		x.parts[f.path] = p
		linked.ports = append(linked.ports, remote[f.path]...)
	}
	linked.references = m.references
	linked.checkReferences(r)
	linked.linkPorts(r)
	linked.findSubnets(r)
	x.describeParts(m, remote)
	return len(r.faults) == 0
}

// exchangeSymbols replaces the symbols of old parts by those of their successors, and reports whether all were free.
func (x *index) exchangeSymbols(old map[string]part) bool {
	for _, p := range old {
		for _, hash := range p.symbols {
			x.taken[hash]--
			if x.taken[hash] == 0 {
				delete(x.taken, hash)
			}
		}
	}
	for path := range old {
		for _, hash := range x.parts[path].symbols {
			if x.taken[hash] > 0 {
				return false
			}
			x.taken[hash] = 1
		}
	}
	return true
}

func (x *index) bearsOnMore(p footprint) bool {
	return x.namedPorts.Has(p.id) || len(x.pairMACs[networkMAC{p.network, p.mac}]) > 0
}

// viewWith returns a view that shares with the last all that the ports do not touch.
func (x *index) viewWith(gone, come []footprint) *view {
	v := *x.view
	lost, gained := v.sharesOf(gone), v.sharesOf(come)
	v.elsewhere = v.elsewhere.with(gone, come)
	v.members = maps.Clone(v.members)
	for id, members := range v.members {
		v.members[id] = x.members.edit(id, members, lost.members[id], gained.members[id])
	}
	v.remotes = maps.Clone(v.remotes)
	for id, remotes := range v.remotes {
		v.remotes[id] = source.Remotes{
			Flood: x.flood.edit(id, remotes.Flood, lost.flood[id], gained.flood[id]),
			FDB:   x.fdb.edit(id, remotes.FDB, lost.fdb[id], gained.fdb[id]),
		}
	}
	return &v
}
