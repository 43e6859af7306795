#include "cuda/emulator/shared.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "cuda/emulator/sanitizers.h"

namespace emulator
{

namespace
{

constexpr size_t MARGIN_BYTES = 4096;

struct Symbols {
    std::map<const void *, std::string> functions;
    std::vector<std::pair<std::string, Range>> variables;
};

alignas(128) unsigned char dynamic_storage[16 + MAX_SHARED_BYTES + MARGIN_BYTES];
Range dynamic = {dynamic_storage + 16, 0}; /* no better aligned than it is promised to be */
const Kernel *current_kernel;

template <typename T> std::vector<T> read_array(std::ifstream &file, size_t offset, size_t count)
{
    std::vector<T> array(count);
    file.seekg(offset).read(reinterpret_cast<char *>(array.data()), count * sizeof(T));
    return array;
}

/* Of the program or module that this file is linked into, as the kernels are. */
Symbols read_symbols()
{
    Dl_info info;
    link_map *object = nullptr;
    dladdr1((const void *)read_symbols, &info, (void **)&object, RTLD_DL_LINKMAP);
    std::ifstream file(object->l_name[0] ? object->l_name : "/proc/self/exe", std::ios::binary);
    file.exceptions(std::ios::failbit);
    Elf64_Ehdr header = read_array<Elf64_Ehdr>(file, 0, 1)[0];
    auto sections = read_array<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);

    Symbols symbols;
    for (const Elf64_Shdr &section : sections) {
        if (section.sh_type != SHT_SYMTAB)
            continue;
        auto names = read_array<char>(file, sections[section.sh_link].sh_offset, sections[section.sh_link].sh_size);
        for (auto &symbol : read_array<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym))) {
            const char *name = &names[symbol.st_name];
            auto address = (unsigned char *)(object->l_addr + symbol.st_value); // NOLINT(performance-no-int-to-ptr)
            if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
                symbols.functions[address] = name;
            else if (strncmp(name, "_ZZ", 3) == 0 && strstr(name, "B6shared"))
                symbols.variables.push_back({name, {address, symbol.st_size}});
        }
    }
    return symbols;
}

/* A function's static variables are mangled as _ZZ<function>E<variable>. */
bool is_local_to(const std::string &variable, const std::string &function)
{
    bool mangled = function.compare(0, 2, "_Z") == 0;
    std::string prefix = "_ZZ" + (mangled ? function.substr(2) : std::to_string(function.size()) + function) + "E";
    return variable.compare(0, prefix.size(), prefix) == 0;
}

std::string readable(const std::string &symbol)
{
    char *text = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
    std::string name = text ? text : symbol;
    free(text);
    return name;
}

struct Catalogue {
    Symbols symbols = read_symbols();
    std::vector<Range> inlined; /* variables of functions that have no symbol, so that any kernel may use them */
    std::map<const void *, Kernel> kernels;

    Catalogue()
    {
        for (const auto &variable : symbols.variables) {
            auto owns = [&](const auto &function) { return is_local_to(variable.first, function.second); };
            if (std::none_of(symbols.functions.begin(), symbols.functions.end(), owns))
                inlined.push_back(variable.second);
        }
    }
};

} // namespace

const Kernel &describe_kernel(const void *address)
{
    static Catalogue &catalogue = *new Catalogue;
    auto [entry, is_new] = catalogue.kernels.try_emplace(address);
    Kernel &kernel = entry->second;
    if (is_new) {
        const std::string &symbol = catalogue.symbols.functions.at(address); /* throws if the file is stripped */
        kernel = {readable(symbol), catalogue.inlined, 0};
        for (const auto &[name, range] : catalogue.symbols.variables) {
            if (is_local_to(name, symbol)) {
                kernel.variables.push_back(range);
                kernel.own_shared_bytes += range.bytes;
            }
        }
    }
    return kernel;
}

bool is_poison(const unsigned char *start, size_t bytes)
{
    unsigned char all = POISON;
    for (size_t i = 0; i < bytes; i++)
        all &= start[i];
    return all == POISON;
}

SharedMemory::SharedMemory(const Launch &launch)
{
    current_kernel = &describe_kernel(launch.kernel);
    dynamic.bytes = launch.dynamic_shared_bytes;
    memset(dynamic.start + dynamic.bytes, POISON, MARGIN_BYTES);
    forbid_access(dynamic.start + dynamic.bytes, MARGIN_BYTES);
}

SharedMemory::~SharedMemory()
{
    allow_access(dynamic.start + dynamic.bytes, MARGIN_BYTES);
}

void SharedMemory::poison()
{
    memset(dynamic.start, POISON, dynamic.bytes);
    for (const Range &variable : current_kernel->variables)
        memset(variable.start, POISON, variable.bytes);
}

bool SharedMemory::overrun() const
{
    return !is_poison(dynamic.start + dynamic.bytes, MARGIN_BYTES);
}

void *dynamic_shared_memory()
{
    return dynamic.start;
}

void require_shared_chunk(const void *address, const char *instruction)
{
    if ((uintptr_t)address % sizeof(uint4))
        fault("%s at a misaligned shared address", instruction);
    if (dynamic.holds(address, sizeof(uint4)))
        return;
    for (const Range &variable : current_kernel->variables)
        if (variable.holds(address, sizeof(uint4)))
            return;
    fault("%s outside shared memory", instruction);
}

} // namespace emulator
