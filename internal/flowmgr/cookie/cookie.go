// Package cookie defines the layout of our flow cookies, and the records in OVSDB that name their owners.
// Both outlive the agent, so a change to either needs a new Format and a migration.
//
//	| namespace 16 | owner 16 | kind 4 | tag 28 |
package cookie

import (
	"hash/fnv"

	"github.com/l2agent/l2agent/bridge/flow"
)

const (
	namespace = 0x4c32 // "L2"

	ownerShift = 32
	kindShift  = 28
	tagMask    = 1<<kindShift - 1
	// The top bit of the kind marks a flow that the switch made from a learn action.
	learnedBit = 8 << kindShift

	// OwnerMask covers the namespace and the owner.
	OwnerMask flow.Cookie = 0xffffffff << ownerShift
)

// Owner is the number of a core part or an extension. It is never zero.
type Owner uint16

// Kind is the sort of thing that a flow serves.
type Kind uint8

// The kinds. Their values are stored in cookies.
const (
	Global Kind = iota
	Port
	Network
	Named
	SecurityGroup
)

func (k Kind) String() string {
	switch k {
	case Global:
		return "global"
	case Port:
		return "port"
	case Network:
		return "network"
	case SecurityGroup:
		return "security-group"
	default:
		return "scope"
	}
}

// Scope is a set of one owner's flows that is replaced and dropped as a whole.
type Scope struct {
	Kind Kind
	ID   string
	// Part divides the flows of one thing, such as a group by rule. It does not enter the cookie, so
	// that a cookie can be traced to its port or network from OVSDB alone.
	Part string
	// HostCookie gives the flows the cookie of the whole host's, so that whoever removes that cookie removes them too.
	HostCookie bool
}

// Tag is the part of a cookie below the owner: the kind, and a hash of the id.
type Tag uint32

// Kind returns the kind of the scopes that have this tag.
func (t Tag) Kind() Kind { return Kind(t >> kindShift) }

// Tag returns what the scope's cookies have in common, whoever owns them.
func (s Scope) Tag() Tag {
	if s.Kind == Global || s.HostCookie {
		return 0
	}
	h := fnv.New32a()
	_, _ = h.Write([]byte(s.ID)) // A hash never fails to write.
	sum := h.Sum32()
	return Tag(s.Kind)<<kindShift | Tag((sum^sum>>kindShift)&tagMask)
}

// For returns the cookie of an owner's flows in a scope.
func For(o Owner, s Scope) flow.Cookie {
	return namespace<<48 | flow.Cookie(o)<<ownerShift | flow.Cookie(s.Tag())
}

// OwnerOf returns the owner that c names, and false for a foreign cookie.
func OwnerOf(c flow.Cookie) (Owner, bool) { return Owner(c >> ownerShift), c>>48 == namespace }

// TagOf returns the tag of one of our cookies, learned or not.
func TagOf(c flow.Cookie) Tag { return Tag(c &^ learnedBit) }

// Learned returns the cookie of the flows that the flows with cookie c teach the switch.
func Learned(c flow.Cookie) flow.Cookie { return c | learnedBit }

// IsLearned reports whether c is ours and marks a learned flow.
func IsLearned(c flow.Cookie) bool {
	_, ours := OwnerOf(c)
	return ours && c&learnedBit != 0
}
