package standalone

import (
	"hash/maphash"
	"maps"
)

const hostShards = 256

var hashSeed = maphash.MakeSeed()

// portHosts holds the host of each of many ports. It is in shards, so that a changed copy shares most of them.
type portHosts [hostShards]map[string]string

func shardOf(portID string) uint64 { return maphash.String(hashSeed, portID) % hostShards }

// of returns "" for a port that is not known.
func (h *portHosts) of(portID string) string { return h[shardOf(portID)][portID] }

// with returns a copy that lacks some ports, and has others.
func (h *portHosts) with(gone, come []footprint) portHosts {
	next := *h
	var copied [hostShards]bool
	own := func(portID string) map[string]string {
		i := shardOf(portID)
		if !copied[i] {
			copied[i] = true
			next[i] = make(map[string]string, len(h[i]))
			maps.Copy(next[i], h[i])
		}
		return next[i]
	}
	for _, p := range gone {
		delete(own(p.id), p.id)
	}
	for _, p := range come {
		own(p.id)[p.id] = p.host
	}
	for i, shard := range next {
		if len(shard) == 0 {
			next[i] = nil
		}
	}
	return next
}
