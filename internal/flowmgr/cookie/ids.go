package cookie

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Groups and meters have no cookie, so their ids say whose they are:
//
//	| 0xc (4 bits) | owner 8 | number 20 |
const (
	objectNamespace = 0xc
	objectOwnerBits = 8
	// ObjectNumbers is how many groups, and how many meters, an owner can have on a bridge.
	ObjectNumbers = 1 << 20
)

// ObjectID returns the id of an owner's group or meter, and false if either number is too large for one.
func ObjectID(o Owner, number uint32) (uint32, bool) {
	return (objectNamespace<<objectOwnerBits|uint32(o))*ObjectNumbers + number, o < 1<<objectOwnerBits && number < ObjectNumbers
}

// ObjectOwner returns the owner that the id of a group or meter names, and false for a foreign one.
func ObjectOwner(id uint32) (Owner, bool) {
	prefix := id / ObjectNumbers
	return Owner(prefix % (1 << objectOwnerBits)), prefix>>objectOwnerBits == objectNamespace
}

// Pool is a kind of number that is allocated by name, and recorded in br-int's external_ids.
type Pool struct {
	// Kind is the word in the records' keys.
	Kind    string
	Numbers []int
}

func (p Pool) key(n int) string { return "l2agent-" + p.Kind + "-" + strconv.Itoa(n) }

// Name returns the name on record for a number.
func (p Pool) Name(externalIDs map[string]string, n int) string { return externalIDs[p.key(n)] }

// Without returns the pool less the numbers that are picked.
func (p Pool) Without(picks func(int) bool) Pool {
	p.Numbers = slices.DeleteFunc(slices.Clone(p.Numbers), picks)
	return p
}

// Allocate gives each name a number, and adds the records to be written to updates. A name keeps the number
// on record for it. One whose name is no longer asked for is given away last, as its flows may still be there.
func (p Pool) Allocate(externalIDs map[string]string, names []string, updates map[string]string) (map[string]int, error) {
	allocated := map[string]int{}
	var unused, abandoned []int
	for _, n := range p.Numbers {
		name := p.Name(externalIDs, n)
		_, has := allocated[name]
		switch {
		case name == "":
			unused = append(unused, n)
		case !has && slices.Contains(names, name):
			allocated[name] = n
		default:
			abandoned = append(abandoned, n)
		}
	}
	free := slices.Concat(unused, abandoned)
	for _, name := range names {
		if _, has := allocated[name]; !has {
			if len(free) == 0 {
				return nil, fmt.Errorf("the extensions need %d %ss, and there are %d (%s); enable fewer",
					len(names), p.Kind, len(p.Numbers), strings.Join(names, ", "))
			}
			allocated[name], free = free[0], free[1:]
		}
		updates[p.key(allocated[name])] = name
	}
	return allocated, nil
}
