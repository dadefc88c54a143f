package flow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Bundle picks one of Members that is up, and sends the packet there.
type Bundle struct {
	// Fields is what to hash, as in Multipath. Algorithm is "hrw" or "active_backup".
	Fields, Algorithm string
	Basis             uint16
	Members           []OFPort
	// Dst, if set, is 16 to 64 bits that get the port's number, and nothing is sent.
	Dst Subfield
}

const maxMembers = 2048

var bundleAlgorithms = []string{"active_backup", "hrw"}

func (a Bundle) loads() bool { return a.Dst != Subfield{} }

func (a Bundle) check() error {
	if len(a.Members) > maxMembers {
		return fmt.Errorf("it has %d members; the most is %d", len(a.Members), maxMembers)
	}
	for _, p := range a.Members {
		if p.wide() == PortController {
			return errors.New("CONTROLLER cannot be a member; remove it")
		}
		if p == 0 || !p.exists() {
			return badPort(p)
		}
	}
	if !a.loads() {
		return nil
	}
	if a.Dst.valid() && a.Dst.width() < 16 {
		return fmt.Errorf("%s is too narrow for a port; name at least 16 bits", a.Dst)
	}
	return cmp.Or(a.Dst.checkNarrow(), a.Dst.checkNoVendor())
}

func (a Bundle) encode(b []byte, _ int) ([]byte, error) {
	var hashed, algorithm uint16
	err := cmp.Or(setName(&hashed, hashFields, a.Fields), setName(&algorithm, bundleAlgorithms, a.Algorithm), a.check())
	if err != nil {
		return b, fmt.Errorf("bundle: %w", err)
	}
	start, c := len(b), codeBundle
	if a.loads() {
		c = codeBundleLoad
	}
	b, raw := open(b, c, 32)
	be.PutUint16(raw[10:], algorithm)
	be.PutUint16(raw[12:], hashed)
	be.PutUint16(raw[14:], a.Basis)
	be.PutUint32(raw[16:], FieldInPort16.All().header()) // the type of the members
	be.PutUint16(raw[20:], uint16(len(a.Members)))
	if a.loads() {
		be.PutUint16(raw[22:], a.Dst.span())
		be.PutUint32(raw[24:], a.Dst.header())
	}
	for _, p := range a.Members {
		b = be.AppendUint16(b, uint16(p))
	}
	return seal(b, start), nil
}

func (a Bundle) format(b []byte, _ int) []byte {
	if a.loads() {
		b = fmt.Appendf(b, "bundle_load(%s,%d,%s,ofport,%s,members:", a.Fields, a.Basis, a.Algorithm, a.Dst)
	} else {
		b = fmt.Appendf(b, "bundle(%s,%d,%s,ofport,members:", a.Fields, a.Basis, a.Algorithm)
	}
	for _, p := range a.Members {
		b = append(p.format(b), ',')
	}
	return append(trimComma(b), ')')
}

var errBundleUsage = errors.New("write bundle(fields,basis,algorithm,ofport,members:port,...), and for bundle_load a destination before the members")

func parseBundle(arg string, _ scope) (Action, error)     { return parseAnyBundle(arg, 5) }
func parseBundleLoad(arg string, _ scope) (Action, error) { return parseAnyBundle(arg, 6) }

// parseAnyBundle reads a bundle that has count words before its colon.
func parseAnyBundle(arg string, count int) (Action, error) {
	head, members, _ := strings.Cut(strings.ToLower(arg), ":")
	words := strings.Fields(strings.ReplaceAll(head, ",", " "))
	if len(words) != count || words[3] != "ofport" || !slices.Contains([]string{"members", "slaves"}, words[count-1]) {
		return nil, errBundleUsage
	}
	a := Bundle{Fields: words[0], Algorithm: words[2]}
	err := setNumber(&a.Basis, words[1])
	if err == nil && count == 6 {
		a.Dst, err = parseSubfield(words[4])
	}
	if err != nil {
		return nil, err
	}
	for member := range strings.FieldsSeq(strings.ReplaceAll(strings.Trim(members, "[]"), ",", " ")) {
		port, err := parsePort(member)
		if err != nil {
			return nil, err
		}
		a.Members = append(a.Members, port)
	}
	return a, nil
}

func decodeBundle(raw []byte, _ int) Action {
	algorithm, hashed, count := int(be.Uint16(raw[10:])), int(be.Uint16(raw[12:])), int(be.Uint16(raw[20:]))
	if algorithm >= len(bundleAlgorithms) || hashed >= len(hashFields) || 32+2*count > len(raw) {
		return nil
	}
	a := Bundle{Fields: hashFields[hashed], Algorithm: bundleAlgorithms[algorithm], Basis: be.Uint16(raw[14:])}
	if codeOf(raw) == codeBundleLoad {
		a.Dst = subfieldOfSpan(be.Uint32(raw[24:]), be.Uint16(raw[22:]))
	}
	for i := range count {
		a.Members = append(a.Members, OFPort(be.Uint16(raw[32+2*i:])).wide())
	}
	return encodable(a)
}
