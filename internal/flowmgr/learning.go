package flowmgr

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
)

// level is a table and a priority, as the start of a key has them. The switch lets a learned flow replace any other
// with its key, and which matches it will learn is not known. So an extension that learns has that level to itself.
type level string

func (k key) level() level { return level(k[:keyHeader]) }

func (l level) String() string {
	return fmt.Sprintf("priority %d of table %d", uint16At(string(l), 1), l[0])
}

// learnedLevels returns the levels into which a claim's flow learns, if it is an extension's.
func (c claim) learnedLevels() []level {
	if !c.learns || !c.scope.owner.Extension {
		return nil
	}
	var actions flow.Actions
	_ = actions.UnmarshalBinary([]byte(c.body[bodyHeader:])) // Whatever we encoded can be read.
	return appendLevels(nil, actions)
}

func appendLevels(levels []level, actions flow.Actions) []level {
	for _, action := range actions {
		switch a := action.(type) {
		case flow.Learn:
			levels = append(levels, level(appendKeyHeader(nil, a.Table, a.Priority)))
		case flow.Clone:
			levels = appendLevels(levels, a.Actions)
		case flow.CT:
			levels = appendLevels(levels, a.Exec)
		}
	}
	return levels
}

// countLearning adds a claim to its owner's learning, or with -1 takes it away.
func (c claim) countLearning(delta int) {
	for _, l := range c.learnedLevels() {
		learning := c.scope.owner.learning
		learning[l] += delta
		if learning[l] == 0 {
			delete(learning, l)
		}
	}
}

// noteNewLevels is called before a claim is made.
func (tx *transaction) noteNewLevels(e *entry, c claim) {
	for _, l := range c.learnedLevels() {
		if c.scope.owner.learning[l] == 0 {
			tx.newLevels = append(tx.newLevels, newLevel{l, entryClaim{e, c}})
		}
	}
}

// newLevel is one into which the owner of a claim did not learn before it.
type newLevel struct {
	level
	by entryClaim
}

// checkLearning refuses the transaction if it brings one extension's learning and another's flows to one level.
func (tx *transaction) checkLearning() error {
	for _, n := range tx.newLevels {
		learner := n.by.claim.scope.owner
		if learner.learning[n.level] == 0 {
			continue // A later edit has taken it back.
		}
		if other := tx.tracker.otherUser(n.level, learner); other != nil {
			return tx.refuse(n.by.entry, n.by.claim, fmt.Errorf("%w: %s has flows at %s; learn at another priority", ErrLearnOverwrites, other.Name, n.level))
		}
	}
	for _, learner := range tx.tracker.owners {
		if len(learner.learning) == 0 {
			continue
		}
		for _, old := range tx.oldClaims {
			e, s := old.entry, old.claim.scope
			if s.owner == learner || !s.owner.Extension || learner.learning[e.key.level()] == 0 {
				continue
			}
			if i, claims := e.find(s); claims {
				return tx.refuse(e, e.claims[i], fmt.Errorf("%w: %s learns flows at %s; use another priority", ErrLearnOverwrites, learner.Name, e.key.level()))
			}
		}
	}
	return nil
}

// otherUser returns an owner besides self that wants or learns flows at a level, or nil. It visits every flow.
func (t *tracker) otherUser(l level, self *owner) *owner {
	for _, o := range t.owners {
		if o != self && o.learning[l] > 0 {
			return o
		}
	}
	for k, e := range t.entries {
		if k.level() != l {
			continue
		}
		if i := slices.IndexFunc(e.claims, func(c claim) bool { return c.scope.owner != self }); i >= 0 {
			return e.claims[i].scope.owner
		}
	}
	return nil
}

func (tx *transaction) refuse(e *entry, c claim, err error) error {
	return &FlowError{Bridge: tx.change.bridge.name, Flow: decode(e.key, 0, c.body), Err: err}
}
