package sfc

import (
	"math"
	"testing"

	"github.com/l2agent/l2agent/bridge/flow"
)

func TestAPortRangeIsCoveredExactly(t *testing.T) {
	for _, r := range [][4]uint16{{80, 80, 80, 80}, {79, 1024, 79, 1024}, {0, 22, 1, 22}, {1023, 0, 1023, math.MaxUint16}, {1, math.MaxUint16, 1, math.MaxUint16}} {
		matches := portRange(flow.UDPDst, r[0], r[1])
		for port := range uint64(math.MaxUint16 + 1) {
			hits := 0
			for _, m := range matches {
				if value, mask, _ := m.Lookup(flow.FieldUDPDst); port&mask.Lo == value.Lo {
					hits++
				}
			}
			if inside := port >= uint64(r[2]) && port <= uint64(r[3]); hits > 1 || inside != (hits == 1) {
				t.Fatalf("from %d to %d, port %d has %d matches", r[0], r[1], port, hits)
			}
		}
	}
}
