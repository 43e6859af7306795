#compdef tombola
# Commands and flags come from --help, so that this is never out of date.
local help=$(${words[1]} --help 2>/dev/null)
if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
    compadd -- $(sed -n 's/^[^:]*: *tombola \([a-z][a-z-]*\) .*/\1/p' <<<$help)
elif [[ $PREFIX == -* ]]; then
    compadd -- $(grep -oE -- '--[a-z][a-z0-9-]*' <<<$help)
else
    _files
fi
