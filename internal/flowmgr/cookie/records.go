package cookie

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	// Format is the version of the cookie layout and of the owner records.
	Format = "1"

	formatKey   = "l2agent-format"
	ownerPrefix = "l2agent-owner-"
)

// Records maps owner numbers to names. A number is kept when its owner leaves the configuration, so
// that its stale flows can be named and it has the same cookies if it returns.
type Records map[Owner]string

// Read adds the records in a Bridge row's external_ids. A name or a number that is already known keeps
// its meaning, so the first bridge read has the last word.
func (r Records) Read(externalIDs map[string]string) error {
	if format, ok := externalIDs[formatKey]; ok && format != Format {
		return fmt.Errorf("external_ids:%s is %q, and this version knows only %q; run the newer l2agent that wrote it",
			formatKey, format, Format)
	}
	for _, key := range slices.Sorted(maps.Keys(externalIDs)) {
		digits, isRecord := strings.CutPrefix(key, ownerPrefix)
		n, err := strconv.ParseUint(digits, 10, 16)
		if !isRecord || err != nil || n == 0 {
			continue
		}
		_, numberTaken := r[Owner(n)]
		if _, nameTaken := r.find(externalIDs[key]); !numberTaken && !nameTaken {
			r[Owner(n)] = externalIDs[key]
		}
	}
	return nil
}

// Allocate returns the number of the named owner, giving it the lowest free one if it has none.
func (r Records) Allocate(name string) (Owner, error) {
	if o, ok := r.find(name); ok {
		return o, nil
	}
	for n := 1; n <= math.MaxUint16; n++ {
		if _, taken := r[Owner(n)]; !taken {
			r[Owner(n)] = name
			return Owner(n), nil
		}
	}
	return 0, errors.New("every owner number is taken; remove unused " + ownerPrefix + "* keys from the bridges' external_ids")
}

// ExternalIDs returns the keys to store in each Bridge row.
func (r Records) ExternalIDs() map[string]string {
	ids := map[string]string{formatKey: Format}
	for o, name := range r {
		ids[ownerPrefix+strconv.Itoa(int(o))] = name
	}
	return ids
}

// Name returns the owner's name, or its number if there is no record.
func (r Records) Name(o Owner) string {
	if name, ok := r[o]; ok {
		return name
	}
	return "#" + strconv.Itoa(int(o))
}

func (r Records) find(name string) (Owner, bool) {
	for o, n := range r {
		if n == name {
			return o, true
		}
	}
	return 0, false
}
