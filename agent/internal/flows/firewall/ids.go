package firewall

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// name stands for a group or a port in the flows. It is derived, so it is the same in every run and on
// every host, and it is too long for two to meet.
type name uint64

func nameOf(parts ...string) name {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return name(binary.BigEndian.Uint64(sum[:]))
}

func (n name) match() flow.Match {
	return match(flow.Reg(pipeline.RegGroup, uint32(n>>32)), flow.Reg(pipeline.RegGroup+1, uint32(n)))
}

func (n name) load() flow.Actions {
	return flow.Actions{flow.SetReg(pipeline.RegGroup, uint32(n>>32)), flow.SetReg(pipeline.RegGroup+1, uint32(n))}
}

// conjunctions hands out ids. An id is the low half of its remote's name unless that is taken, so only
// after a collision does it depend on history, and the anchors record it for the next run.
type conjunctions struct {
	owner map[conjunction]name
	// adopted ids stay taken for the whole run, as their old flows may still be installed.
	adopted map[name]conjunction
}

func (c *conjunctions) adopt(anchors []flow.Flow) {
	for _, f := range anchors {
		high, ok := f.Match.Exact(flow.RegField(pipeline.RegGroup))
		low, _ := f.Match.Exact(flow.RegField(pipeline.RegGroup + 1))
		id, _ := f.Match.Exact(flow.RegField(pipeline.RegAllowedBy))
		if n := name(high<<32 | low); ok && id != 0 {
			c.owner[conjunction(id)], c.adopted[n] = n, conjunction(id)
		}
	}
}

func (c *conjunctions) take(n name) conjunction {
	if id, ok := c.adopted[n]; ok {
		return id
	}
	for id := conjunction(n); ; id++ {
		if _, taken := c.owner[id]; !taken && id != 0 {
			c.owner[id] = n
			return id
		}
	}
}

func (c *conjunctions) release(id conjunction) {
	if c.adopted[c.owner[id]] != id {
		delete(c.owner, id)
	}
}
