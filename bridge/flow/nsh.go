package flow

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

const maxNSHTTL = 63

var errNSHTTL = fmt.Errorf("nsh_ttl is out of range; the most is %d", maxNSHTTL)

func validMDType(n uint64) bool { return n == 1 || n == 2 }

// NSH matches Ethernet frames that carry a network service header (RFC 8300).
// For packets that start with that header, use PacketType(HeaderNSH).
func NSH() Condition { return EthType(etherNSH) }

// NSHSPI matches the service path, of 24 bits.
func NSHSPI(n uint32) Condition { return is(FieldNSHSPI, n) }

// NSHSI matches the service index.
func NSHSI(n uint8) Condition { return is(FieldNSHSI, n) }

// NSHMDType matches the type of the metadata, 1 or 2.
func NSHMDType(n uint8) Condition { return is(FieldNSHMDType, n) }

// SetNSHSPI sets the service path in a header that the match or an Encap has provided.
func SetNSHSPI(n uint32) Action { return Load(uint64(n), FieldNSHSPI.All()) }

// SetNSHSI sets the service index.
func SetNSHSI(n uint8) Action { return Load(uint64(n), FieldNSHSI.All()) }

// DecNSHTTL lowers the TTL of the network service header by one.
type DecNSHTTL struct{}

func (DecNSHTTL) encode(b []byte, _ int) ([]byte, error) { return begin(b, codeDecNSHTTL, 16), nil }
func (DecNSHTTL) format(b []byte, _ int) []byte          { return append(b, "dec_nsh_ttl"...) }

// NSHTLV is a context header of NSH's metadata type 2.
type NSHTLV struct {
	Class uint16
	Type  uint8
	// Data is 1 to 124 bytes.
	Data string
}

const (
	maxTLVData    = 124
	maxNSHContext = 244 // what the header's length field leaves for its TLVs
)

// size is what t takes in a packet.
func (t NSHTLV) size() int { return 4 + (len(t.Data)+3)&^3 }

func (t NSHTLV) format(b []byte) []byte {
	return fmt.Appendf(b, "tlv(0x%04x,%d,0x%x)", t.Class, t.Type, t.Data)
}

func parseNSHTLV(arg string) (NSHTLV, error) {
	var t NSHTLV
	usage := errors.New("write tlv(class,type,0xDATA)")
	parts := strings.Fields(strings.ReplaceAll(strings.ToLower(arg), ",", " "))
	if len(parts) != 3 {
		return t, usage
	}
	digits, isHex := strings.CutPrefix(parts[2], "0x")
	if len(digits)%2 != 0 { // a dump drops a leading zero
		digits = "0" + digits
	}
	data, err := hex.DecodeString(digits)
	if !isHex || err != nil {
		return t, usage
	}
	t.Data = string(data)
	err = cmp.Or(setNumber(&t.Class, parts[0]), setNumber(&t.Type, parts[1]))
	return t, err
}
