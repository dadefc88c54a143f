package flowmgr

import (
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// Guard limits what an owner may want. Its methods are called from any goroutine, and must not block.
type Guard interface {
	// CheckFlow refuses a valid flow that the owner may not have on a bridge.
	CheckFlow(*Bridge, flow.Flow) error
	// CheckBucket does the same for the actions of a group's bucket.
	CheckBucket(*Bridge, flow.Actions) error
	// HasPort reports whether a port is there. Once it is false, a change that drops the port's scope is on its way.
	HasPort(id string) bool
}

// encodeFor is encode for a flow that an owner asks for.
func (b *Bridge) encodeFor(o *Owner, f flow.Flow, stamp flow.Cookie) (encoded, error) {
	e, err := encode(f, stamp)
	if err == nil && o.Guard != nil {
		err = o.Guard.CheckFlow(b, f)
	}
	if err != nil {
		return e, &FlowError{Bridge: b.name, Flow: f, Err: err}
	}
	return e, nil
}

// BucketActions checks and encodes the actions of a bucket.
func (h Handle) BucketActions(actions flow.Actions) ([]byte, error) {
	wire, err := plainActions(h.Owner, actions)
	if err != nil || h.Owner.Guard == nil {
		return wire, err
	}
	return wire, h.Owner.Guard.CheckBucket(h.Bridge, actions)
}

// fill adds an edit that puts count things into a scope. It refuses the scope of a port that has gone, which nothing
// would empty again. A port's own callback is exempt, as the scope is dropped after it.
func (c *Change) fill(o *Owner, s cookie.Scope, count int, edit func(*transaction)) error {
	ownCallback := c.callback.Kind == cookie.Port && c.callback.ID == s.ID
	if o.Guard == nil || s.Kind != cookie.Port || count == 0 || ownCallback {
		c.editFor(o, edit)
		return nil
	}
	if !o.Guard.HasPort(s.ID) {
		return fmt.Errorf("%s: port %s: %w", c.bridge.name, s.ID, ErrPortGone)
	}
	c.editFor(o, func(tx *transaction) {
		// If the port has gone since, the outcome is as if the edit had come just before.
		if o.Guard.HasPort(s.ID) {
			edit(tx)
		}
	})
	return nil
}
