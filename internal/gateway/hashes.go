package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/xdg-go/scram"
)

const (
	// scramIterations is Kafka's default and its least, and maxScramIterations the most that its clients accept.
	scramIterations    = 4096
	maxScramIterations = 16384
)

func deriveCredentials(hash scram.HashGeneratorFcn, password string, factors scram.KeyFactors) (scram.StoredCredentials, error) {
	client, err := hash.NewClientUnprepped("", password, "") // Kafka's clients do not apply SASLprep
	if err != nil {
		return scram.StoredCredentials{}, err
	}
	return client.GetStoredCredentialsWithError(factors)
}

// HashPassword returns a password's hash for each SCRAM mechanism, as RFC 5803 writes them:
// MECHANISM$ITERATIONS:SALT$STOREDKEY:SERVERKEY, with the last three in base64.
func HashPassword(password string) (hashes []string, _ error) {
	text := base64.StdEncoding.EncodeToString
	for _, mechanism := range slices.Sorted(maps.Keys(scramHashes())) {
		salt := make([]byte, sha256.Size) // as long as an unknown user's
		_, _ = rand.Read(salt)            // documented never to fail
		stored, err := deriveCredentials(scramHashes()[mechanism], password, scram.KeyFactors{Salt: string(salt), Iters: scramIterations})
		if err != nil {
			return nil, err
		}
		hashes = append(hashes, fmt.Sprintf("%s$%d:%s$%s:%s", mechanism, stored.Iters, text(salt), text(stored.StoredKey), text(stored.ServerKey)))
	}
	return hashes, nil
}

// parseHashes reads the result of HashPassword.
func parseHashes(hashes []string) (map[string]scram.StoredCredentials, error) {
	byMechanism := map[string]scram.StoredCredentials{}
	for i, text := range hashes {
		mechanism, stored, ok := parseHash(text)
		if !ok {
			return nil, fmt.Errorf("line %d of scram is not a whole hash: copy it again from tierlog hash-password", i+1)
		}
		byMechanism[mechanism] = stored
	}
	if len(byMechanism) != len(scramHashes()) || len(hashes) != len(byMechanism) {
		return nil, fmt.Errorf("scram needs one hash for %s and one for %s, as tierlog hash-password prints them", mechanismScram256, mechanismScram512)
	}
	return byMechanism, nil
}

func parseHash(text string) (mechanism string, _ scram.StoredCredentials, ok bool) {
	fields := strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '$' || r == ':' })
	if len(fields) != 5 {
		return "", scram.StoredCredentials{}, false
	}
	hash, known := scramHashes()[fields[0]]
	iterations, err := strconv.Atoi(fields[1])
	salt, saltErr := base64.StdEncoding.DecodeString(fields[2])
	storedKey, storedErr := base64.StdEncoding.DecodeString(fields[3])
	serverKey, serverErr := base64.StdEncoding.DecodeString(fields[4])
	ok = known && errors.Join(err, saltErr, storedErr, serverErr) == nil && scramIterations <= iterations && iterations <= maxScramIterations &&
		len(storedKey) == hash().Size() && len(serverKey) == len(storedKey)
	return fields[0], scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(salt), Iters: iterations}, StoredKey: storedKey, ServerKey: serverKey}, ok
}
