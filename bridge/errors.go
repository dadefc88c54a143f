package bridge

import "github.com/l2agent/l2agent/internal/flowmgr"

// ErrForeignCookie is matched by the error for a flow, a learn action or a selector that names a cookie
// which is not the owner's.
var ErrForeignCookie = flowmgr.ErrForeignCookie

// FlowError names the flow that made an edit fail, be it our checks or the switch that refused it.
// Nothing that was sent with that flow has taken effect.
//
// Its fields are Bridge (a name), Flow and Err. Find it with errors.As and a *FlowError.
type FlowError = flowmgr.FlowError

// Conflict says that a flow waits, because another has the same table, priority and match. The core
// comes first, then the extensions in their configured order. The waiting flow stays wanted and is
// installed when the other goes; the rest of its edit is in force.
//
// Its fields are Bridge, Flow (the loser's), and the names Loser and Winner. A call outside a callback
// returns a *Conflict as its error.
type Conflict = flowmgr.Conflict

// ErrForeignID is matched by the error for a group or a meter whose id is not the owner's.
var ErrForeignID = flowmgr.ErrForeignID
