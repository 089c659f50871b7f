package cluster

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// jksMagic is the first four bytes of a JKS file. The type setting cannot be trusted: it defaults
// to JKS, Java accepts PKCS12 files under that type, and keytool writes PKCS12 even to a .jks file.
const jksMagic = "\xfe\xed\xfe\xed"

func (s settings) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	var err error
	config.RootCAs, err = s.trustStore()
	if err != nil {
		return nil, fmt.Errorf("ssl.truststore: %w", err)
	}
	config.Certificates, err = s.keyStore()
	if err != nil {
		return nil, fmt.Errorf("ssl.keystore: %w", err)
	}
	if algorithm, set := s["ssl.endpoint.identification.algorithm"]; set && algorithm == "" {
		// As in Kafka, this skips the check of the host name, but not of the certificate chain.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}

// trustStore returns the configured CAs, or nil if none are set, which means the system's.
func (s settings) trustStore() (*x509.CertPool, error) {
	blocks, err := s.loadAsPEM("ssl.truststore", s["ssl.truststore.certificates"], trustedInJKS, trustedInPKCS12)
	if blocks == nil || err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(blocks) {
		return nil, errors.New("it contains no certificate")
	}
	return pool, nil
}

func (s settings) keyStore() ([]tls.Certificate, error) {
	blocks, err := s.loadAsPEM("ssl.keystore", s["ssl.keystore.certificate.chain"]+s["ssl.keystore.key"], s.identityInJKS, identityInPKCS12)
	if blocks == nil || err != nil {
		return nil, err
	}
	key := blocks
	for block, rest := pem.Decode(blocks); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" {
			private, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(s["ssl.key.password"]))
			if err != nil {
				return nil, errors.New("its key cannot be decrypted: check ssl.key.password, or encrypt the key again with openssl pkcs8 -topk8 -v2 aes256")
			}
			der, err := x509.MarshalPKCS8PrivateKey(private)
			if err != nil {
				return nil, err
			}
			key = appendPEM(nil, "PRIVATE KEY", der)
		}
	}
	certificate, err := tls.X509KeyPair(blocks, key)
	return []tls.Certificate{certificate}, err
}

// converter turns a binary store into PEM.
type converter func(data []byte, password string) ([]byte, error)

// loadAsPEM returns a trust store or key store as PEM, or nil if none is set.
func (s settings) loadAsPEM(name, inline string, fromJKS, fromPKCS12 converter) (blocks []byte, err error) {
	path := s[name+".location"]
	if inline != "" {
		// Parsing the properties file joined the PEM's lines, so put the line breaks back.
		return regexp.MustCompile(`\s*(-----[A-Z0-9 ]+-----)\s*`).ReplaceAll([]byte(inline), []byte("\n$1\n")), nil
	} else if path == "" {
		return nil, nil
	}
	data, err := readFile(path)
	switch {
	case err != nil:
		return nil, err
	case strings.EqualFold(s[name+".type"], "PEM"):
		return bytes.TrimPrefix(data, []byte("\ufeff")), nil
	case bytes.HasPrefix(data, []byte(jksMagic)):
		blocks, err = fromJKS(data, s[name+".password"])
	default:
		blocks, err = fromPKCS12(data, s[name+".password"])
	}
	if err == nil && blocks == nil {
		err = errors.New("it has no usable entry: a trust store needs a trusted certificate, and a key store a private key")
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read as JKS or PKCS12 (%w): check %s.password; for a PEM file set %[3]s.type=PEM; convert any other with keytool -importkeystore -deststoretype PKCS12", path, err, name)
	}
	return blocks, nil
}

func appendPEM(blocks []byte, kind string, der []byte) []byte {
	return append(blocks, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
}

// trustedInPKCS12 takes every certificate of a file that also holds a key. Java leaves out those that
// are only issuers in the key's chain, but the decoder does not tell them from trusted entries.
func trustedInPKCS12(data []byte, password string) (blocks []byte, err error) {
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil && !errors.Is(err, pkcs12.ErrIncorrectPassword) {
		if _, first, rest, keyErr := pkcs12.DecodeChain(data, password); keyErr == nil {
			certificates, err = append(rest, first), nil
		}
	}
	for _, certificate := range certificates {
		blocks = appendPEM(blocks, "CERTIFICATE", certificate.Raw)
	}
	return blocks, err
}

func identityInPKCS12(data []byte, password string) (blocks []byte, err error) {
	key, first, rest, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return nil, err
	}
	chain := chainOf(key, append([]*x509.Certificate{first}, rest...))
	if len(chain) == 0 {
		return nil, errors.New("it has no certificate for its key")
	}
	for _, certificate := range chain {
		blocks = appendPEM(blocks, "CERTIFICATE", certificate.Raw)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return appendPEM(blocks, "PRIVATE KEY", der), err
}

// chainOf returns key's certificate and then its issuers. A store that is also
// a trust store has other certificates too, which may come first.
func chainOf(key any, certificates []*x509.Certificate) (chain []*x509.Certificate) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil
	}
	next := slices.IndexFunc(certificates, func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	for next >= 0 {
		last := certificates[next]
		chain = append(chain, last)
		next = slices.IndexFunc(certificates, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, last.RawIssuer) && !slices.ContainsFunc(chain, c.Equal)
		})
	}
	return chain
}

// trustedInJKS takes what Java does: the trusted entries, and each key's own certificate.
func trustedInJKS(data []byte, password string) (blocks []byte, err error) {
	if password == "" {
		data = withoutJKSPassword(data)
	}
	store := keystore.New()
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			blocks = appendPEM(blocks, "CERTIFICATE", entry.Certificate.Content)
		} else if chain, err := store.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
			blocks = appendPEM(blocks, "CERTIFICATE", chain[0].Content)
		}
	}
	return blocks, nil
}

// withoutJKSPassword replaces the digest that ends a JKS file with the one for an empty password. The
// password protects only that digest, which Java does not check when it has none, but the decoder always does.
func withoutJKSPassword(data []byte) []byte {
	const salt = "Mighty Aphrodite" // fixed by the format
	body := data[:max(len(data)-sha1.Size, 0)]
	digest := sha1.Sum(append([]byte(salt), body...))
	return slices.Concat(body, digest[:])
}

func (s settings) identityInJKS(data []byte, password string) (blocks []byte, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(cmp.Or(s["ssl.key.password"], password)))
		if err != nil {
			return nil, fmt.Errorf("ssl.key.password: %w", err)
		}
		for _, certificate := range entry.CertificateChain {
			blocks = appendPEM(blocks, "CERTIFICATE", certificate.Content)
		}
		return appendPEM(blocks, "PRIVATE KEY", entry.PrivateKey), nil
	}
	return nil, nil
}
