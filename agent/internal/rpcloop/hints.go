package rpcloop

// applyHints plans the write of a port's hints to its interface. Where ports cannot have hints, that setting is the
// operator's.
func (l *Loop) applyHints(tx *transaction, p *port) {
	hints, row := p.at.Hints, p.at.iface.row
	if hints == nil || hints.TxSteering == row.TxSteering {
		return
	}
	tx.SetTxSteering(row, hints.TxSteering)
	tx.then(func(cfg int, err error) {
		if cfg > 0 {
			err = nil // Whatever was left out of the write, it was not this.
		}
		l.outcome("port hints", err, func() {
			for id := range l.ports {
				l.dirty.ports.add(id)
			}
		})
	})
}
