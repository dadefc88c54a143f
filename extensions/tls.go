package extensions

import (
	"crypto/tls"

	"github.com/l2agent/l2agent/internal/base/clienttls"
)

// PEMFile is a file of certificates or a key, and the name of the option that gives its path.
type PEMFile struct{ Option, Path string }

// ClientTLS reads the files for a client of TLS 1.2 or later, as the agent reads its own. An error names the
// option. Any path may be empty: without ca the system's authorities are trusted, without key it is read from
// the certificate's file, and without both the client shows no certificate.
func ClientTLS(ca, certificate, key PEMFile) (*tls.Config, error) {
	return clienttls.Load(clienttls.File(ca), clienttls.File(certificate), clienttls.File(key))
}
