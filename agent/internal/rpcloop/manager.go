package rpcloop

import "github.com/l2agent/l2agent/agent/internal/extmgr"

// Manager returns the extensions' manager. It may be called from any goroutine.
func (l *Loop) Manager() *extmgr.Manager { return l.extensions }
