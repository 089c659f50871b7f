package cluster

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/magiconair/properties"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// maxFileSize is far above the size of a client.properties, or of a trust store with every public CA.
const maxFileSize = 16 << 20

// settings are a client.properties, by names in lower case. Those that tierlog has
// no use for are ignored, since the file is usually shared with Kafka's own tools.
type settings map[string]string

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB, the limit for such a file", path, maxFileSize>>20)
	}
	return data, err
}

func readSettings(path string) (settings, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	props, err := loader.LoadBytes(data)
	if err != nil { // its text may quote a password
		return nil, errors.New(`it is not a Java properties file: check its backslashes, and write a literal one as \\`)
	}
	s := settings{}
	for name, value := range props.Map() {
		s[strings.ToLower(name)] = strings.TrimSpace(value)
	}
	return s, nil
}

// security is how a client reaches a cluster. Either field may be nil.
type security struct {
	tls  *tls.Config
	sasl sasl.Mechanism
}

func (s security) options() (options []kgo.Opt) {
	if s.tls != nil {
		options = append(options, kgo.DialTLSConfig(s.tls))
	}
	if s.sasl != nil {
		options = append(options, kgo.SASL(s.sasl))
	}
	return options
}

func (s settings) security() (found security, err error) {
	if s["config.providers"] != "" {
		return found, errors.New("config.providers is not supported: write the values themselves in the file")
	}
	protocol := strings.ToUpper(s["security.protocol"])
	switch protocol {
	case "":
		for name := range s {
			if strings.HasPrefix(name, "ssl.") || strings.HasPrefix(name, "sasl.") {
				return found, errors.New("it has ssl or sasl settings but no security.protocol: set that to SSL, SASL_SSL or SASL_PLAINTEXT")
			}
		}
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	default:
		return found, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
	}
	if strings.HasSuffix(protocol, "SSL") {
		found.tls, err = s.tls()
	}
	if err == nil && strings.HasPrefix(protocol, "SASL") {
		found.sasl, err = s.sasl()
	}
	return found, err
}

func (s settings) sasl() (sasl.Mechanism, error) {
	login := parseJAAS(s["sasl.jaas.config"])
	user, password := login.get("username"), login.get("password")
	scramAuth := scram.Auth{User: user, Pass: password, IsToken: strings.EqualFold(login.get("tokenauth"), "true")}
	var mechanism sasl.Mechanism
	switch strings.ToUpper(s["sasl.mechanism"]) {
	case "PLAIN":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scramAuth.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scramAuth.AsSha512Mechanism()
	case oauthMechanism:
		return newOAuth(s, login)
	case mskMechanism:
		return newMSK(login)
	default:
		return nil, errors.New("sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM; Kerberos is not supported")
	}
	if user == "" || password == "" {
		return nil, errors.New(`sasl.jaas.config must give username="..." and password="...", in straight quotes and on one line, or on lines that end in \`)
	}
	return mechanism, nil
}

// credentialTimeout bounds getting a token or AWS credentials. It is below contactTimeout, so that the error names their source.
const credentialTimeout = 6 * time.Second

// credentialError is a failure to get a token or AWS credentials. Its text names the setting to check.
// It has no Unwrap, since a cause may quote a secret, and franz-go would blame the broker for a network error.
type credentialError struct {
	text      string
	temporary bool
}

func (e *credentialError) Error() string { return e.text }

// Temporary tells franz-go whether to try the request again.
func (e *credentialError) Temporary() bool { return e.temporary }
