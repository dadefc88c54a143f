package nova

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/l2agent/l2agent/extensions"
)

// Settings holds Neutron's options for reaching Nova's metadata service.
type Settings struct {
	Host, Protocol, Secret string
	Port                   int
	Insecure               bool
	CACert, Cert, Key      string
}

// Options returns those options, in a section.
func (s *Settings) Options(section string) []extensions.Option {
	return []extensions.Option{
		{Section: section, Name: "nova_metadata_host", Default: "127.0.0.1", Help: "Nova's metadata service.", Set: s.setHost},
		{Section: section, Name: "nova_metadata_port", Default: "8775", Help: "Its port.", Set: extensions.Int(&s.Port, 1, 65535)},
		{Section: section, Name: "nova_metadata_protocol", Default: "http", Help: "http or https.", Set: s.setProtocol},
		{Section: section, Name: "metadata_proxy_shared_secret", Help: "The key of the signature, as in Nova's configuration.", Set: extensions.String(&s.Secret)},
		{Section: section, Name: "nova_metadata_insecure", Default: "false", Help: "Accept any certificate from Nova.", Set: extensions.Bool(&s.Insecure), Idle: s.withoutTLS},
		{Section: section, Name: "auth_ca_cert", Help: "The authorities for Nova's certificate, in place of the system's.", Set: extensions.String(&s.CACert), Idle: s.unverified},
		{Section: section, Name: "nova_client_cert", Help: "The certificate to show to Nova.", Set: extensions.String(&s.Cert), Idle: s.withoutTLS},
		{Section: section, Name: "nova_client_priv_key", Help: "Its key.", Set: extensions.String(&s.Key), Idle: s.withoutTLS},
	}
}

func (s *Settings) withoutTLS(extensions.Host) string {
	if s.Protocol == "https" {
		return ""
	}
	return "it needs nova_metadata_protocol = https"
}

func (s *Settings) unverified(host extensions.Host) string {
	if s.Insecure {
		return "it needs nova_metadata_insecure off"
	}
	return s.withoutTLS(host)
}

func (s *Settings) setHost(value string) error {
	host := strings.TrimSuffix(strings.TrimPrefix(value, "["), "]")
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/@?#%[] \t") {
		return fmt.Errorf("%q is neither an address nor a host name; the port and the protocol have options of their own", value)
	}
	if host != "" {
		s.Host = host
	}
	return nil
}

func (s *Settings) setProtocol(value string) error {
	switch value {
	case "http", "https":
		s.Protocol = value
	case "":
	default:
		return fmt.Errorf("%q is neither http nor https", value)
	}
	return nil
}
