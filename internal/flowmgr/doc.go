// Package flowmgr keeps a bridge's flows equal to what their owners want.
//
// A Bridge holds the wanted flows and a cache of the installed ones. Owners edit the wanted set with a
// Change, which stamps their cookie and reaches no further than their own flows. One goroutine, Run,
// applies the waiting changes and sends the difference as one bundle. Start-up, a restart of the switch
// and drift all take that path: they only alter the cache.
//
// The tracker (tracker.go, transaction.go, plan.go, observer.go) does the planning, and no I/O. run.go and
// flush.go talk to the switch. An extension's large write is sent ahead (prefill.go), and queue.go says which
// changes may overtake it. A bridge that serves no one is filled over several connections (lanes.go).
//
// A Bridge is safe for concurrent use. A Change belongs to one goroutine until it is submitted.
package flowmgr
