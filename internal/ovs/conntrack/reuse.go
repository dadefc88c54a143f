package conntrack

import (
	"context"
	"hash/maphash"
)

// A connection that is left behind lets nothing through while no port has its address. So a flush can wait until
// the address is used again, and an address that is known to have no connections needs none.

// Release says that a port has given up these addresses. If a flush would stall the switch, it waits for a Claim.
func (f *Flusher) Release(targets ...Target) {
	if !f.table.StallsSwitch() {
		f.Flush(targets...)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		f.used.add(t)
	}
}

// Claim says that a port takes these addresses, and asks for a flush of those that may have connections.
func (f *Flusher) Claim(targets ...Target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range targets {
		if f.unlisted.Has(t.Zone) || f.used.mayHave(t) {
			f.queue(t)
		}
	}
}

// Inherit says that a zone was in use before the agent started. Ports may have left it unseen, or the last agent
// may have stopped before their flush, so every Claim there is flushed until ListInherited has done its work.
func (f *Flusher) Inherit(zone uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unlisted.Add(zone)
}

// ListInherited asks for one walk that notes which addresses have connections. It removes none, since an address
// does not tell whether a live port needs the connection. Call it after the last Inherit, once the flows of ports
// that have gone can make no more.
func (f *Flusher) ListInherited() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listDue = len(f.unlisted) > 0
	f.bell.Ring()
}

func (f *Flusher) listIfDue(ctx context.Context) {
	f.mu.Lock()
	due := f.listDue
	f.listDue = false
	f.mu.Unlock()
	if !due {
		return
	}

	err := f.table.List(ctx, func(t Target) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.unlisted.Has(t.Zone) {
			f.used.add(t)
		}
	})
	if err != nil {
		f.log.WithError(err).Info("connections not listed; each new port of an old network waits for a flush")
		return
	}
	f.mu.Lock()
	clear(f.unlisted)
	f.mu.Unlock()
	f.log.Info("connections listed")
}

// filterBits makes a filter of 256 KiB. With 20,000 addresses in it, one in a hundred others seems to be there too.
const filterBits = 1 << 21

var filterSeed = maphash.MakeSeed()

// addressFilter is a set of a fixed size, as guests decide how many addresses their connections have. It never
// forgets a member. It may take another address for one, which costs a needless flush.
type addressFilter [filterBits / 8]byte

func (a *addressFilter) add(t Target) {
	index, bit := position(t)
	a[index] |= bit
}

func (a *addressFilter) mayHave(t Target) bool {
	index, bit := position(t)
	return a[index]&bit != 0
}

func position(t Target) (index uint64, bit byte) {
	address := t.Addr.As16()
	n := maphash.Bytes(filterSeed, append(address[:], byte(t.Zone>>8), byte(t.Zone))) % filterBits
	return n / 8, 1 << (n % 8)
}
