package flow

import (
	"errors"
	"fmt"
	"strings"
)

// Sample sends some packets to the collectors of a row in OVSDB's table
// Flow_Sample_Collector_Set. Without that row it does nothing.
type Sample struct {
	// Probability is how many of 65,535 packets are sampled, at least 1.
	Probability    uint16
	CollectorSetID uint32
	// DomainID and PointID are IPFIX's observation domain and point.
	DomainID, PointID uint32
	// Port, unless 0, is the port that the packet is said to be sampled at.
	Port OFPort
	// Ingress or Egress says which way the packet passes there.
	Ingress, Egress bool
}

func (a Sample) encode(b []byte, _ int) ([]byte, error) {
	switch {
	case a.Probability == 0:
		return b, errors.New("sample needs a probability; give 1 to 65535")
	case a.Ingress && a.Egress:
		return b, errors.New("sample has both ingress and egress; remove one")
	case !a.Port.exists():
		return b, badPort(a.Port)
	}
	c, size := codeSample, 24
	if a.Ingress || a.Egress {
		c, size = codeSample3, 32
	} else if a.Port != 0 {
		c, size = codeSample2, 32
	}
	b, raw := open(b, c, size)
	be.PutUint16(raw[10:], a.Probability)
	be.PutUint32(raw[12:], a.CollectorSetID)
	be.PutUint32(raw[16:], a.DomainID)
	be.PutUint32(raw[20:], a.PointID)
	if c != codeSample {
		port := a.Port
		if port == 0 {
			port = portNone
		}
		be.PutUint16(raw[24:], uint16(port))
		raw[26] = byte(flagBits(a.Ingress, a.Egress))
	}
	return b, nil
}

func (a Sample) format(b []byte, _ int) []byte {
	b = fmt.Appendf(b, "sample(probability=%d,collector_set_id=%d,obs_domain_id=%d,obs_point_id=%d,",
		a.Probability, a.CollectorSetID, a.DomainID, a.PointID)
	if a.Port != 0 {
		b = append(a.Port.format(append(b, "sampling_port="...)), ',')
	}
	b = appendFlag(appendFlag(b, "ingress", a.Ingress), "egress", a.Egress)
	return append(trimComma(b), ')')
}

func parseSample(arg string, _ scope) (Action, error) {
	var a Sample
	err := eachTerm(arg, func(name, value string) (err error) {
		switch name {
		case "probability":
			return setNumber(&a.Probability, value)
		case "collector_set_id":
			return setNumber(&a.CollectorSetID, value)
		case "obs_domain_id":
			return setObservationID(&a.DomainID, value)
		case "obs_point_id":
			return setObservationID(&a.PointID, value)
		case "ingress":
			return setFlag(&a.Ingress, value)
		case "egress":
			return setFlag(&a.Egress, value)
		case "sampling_port":
			a.Port, err = parsePort(value)
			if err == nil && a.Port == 0 {
				return badPort(0)
			}
			return err
		}
		return errUnknownOption
	})
	return a, err
}

func setObservationID(dst *uint32, value string) error {
	name, _, _ := strings.Cut(value, "[")
	if _, isField := lookupField(name); isField {
		return errors.New("sample with an ID from a field is not supported; give a number")
	}
	return setNumber(dst, value)
}

func decodeSample(raw []byte, _ int) Action {
	a := Sample{
		Probability: be.Uint16(raw[10:]), CollectorSetID: be.Uint32(raw[12:]),
		DomainID: be.Uint32(raw[16:]), PointID: be.Uint32(raw[20:]),
	}
	if codeOf(raw) == codeSample {
		return encodable(a)
	}
	port, direction := OFPort(be.Uint16(raw[24:])).wide(), raw[26]
	if port == 0 || direction > 2 {
		return nil
	}
	if port != portNone {
		a.Port = port
	}
	a.Ingress, a.Egress = direction == 1, direction == 2
	return encodable(a)
}
